"""Prints docs/api.md from the signatures and docstrings."""

import inspect
import re
import textwrap

import yearning as yn

INTRODUCTION = """# API

Made from the docstrings. Error rates are fractions; arrays may be tensors, NumPy arrays or lists. Each callback has a
`.result`, and a `.run_dir` where it is saved. Results print as a summary. Most have `.plot(ax=None)`, and
their finding in a sentence as `.headline`. For the commands `report`, `compare`, `tally` and `fit`, run
`yearning COMMAND --help`.
"""


def signature(name, item):
    parameters = inspect.signature(item).parameters.values()
    plain = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
    return textwrap.fill(f"{name}{plain}", 100, subsequent_indent="    ")


def paragraph(text):
    if text.startswith(">>>"):
        return f"```pycon\n{text}\n```"
    if text.startswith(("Args:", "Attributes:")):
        entries = re.split(r"\n {4}(?=\S)", text)[1:]
        return "\n".join("- `{}`: {}".format(*" ".join(entry.split()).split(": ", 1)) for entry in entries)
    return text


def section(name, item):
    call = (
        [] if name.startswith("results.") else [f"```text\n{signature(name, item)}\n```"]
    )  # results are not made by hand
    return "\n\n".join([f"### `{name}`", *call, *map(paragraph, inspect.getdoc(item).split("\n\n"))])


def reference():
    named = {name: item for name in yn.__all__ if callable(item := getattr(yn, name))}
    callbacks = {name: item for name, item in named.items() if hasattr(item, "state_key")}
    groups = {
        "Callbacks": callbacks,
        "Functions": {name: item for name, item in named.items() if name.islower()},
        "Figures": {name: item for name, item in named.items() if not name.islower() and name not in callbacks},
    }
    for package in ("noise", "search", "results"):
        module = getattr(yn, package)
        groups[package.capitalize()] = {f"{package}.{name}": getattr(module, name) for name in module.__all__}
    parts = (
        part for title, items in groups.items() for part in (f"## {title}", *(section(*item) for item in items.items()))
    )
    return f"{INTRODUCTION}\n" + "\n\n".join(parts)


if __name__ == "__main__":
    print(reference())
