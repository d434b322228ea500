"""What is printed."""


def say(line: str) -> None:
    from rich.console import Console
    from rich.text import Text

    Console(soft_wrap=True).print(Text(line))


def show(title: str, summary: str) -> None:
    """Print under a rule. Nothing in either string is read as markup."""
    from rich.console import Console
    from rich.rule import Rule
    from rich.text import Text

    console = Console(soft_wrap=True)
    console.print(Rule(Text(title, "bold"), align="left", style="dim"), width=min(console.width, 79), soft_wrap=False)
    console.print(Text(summary), end="\n\n")
