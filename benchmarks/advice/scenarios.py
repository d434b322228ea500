"""What is planted, and what may be done about it."""

from dataclasses import dataclass, replace

from benchmarks.advice.tasks import TASKS


@dataclass(frozen=True)
class Recipe:
    task: str
    width: int
    steps: int
    examples: int
    slowness: int = 1  # the learning rate is divided by this, so it takes as many times the steps
    dropout: float = 0.0
    shifted: float = 0.0  # the share of dev that comes from elsewhere. Below 1, it is a slice
    added: float | None = None  # that share, in a further third as many training examples
    other_source: str | None = None  # "conflicting" or "agreeing"
    flipped: float = 0.0
    noise: str | None = None  # "varied", or the one recording of which a second is used
    beams: int | None = None  # for reading postal codes, digit by digit


FAULTS = {
    "small model": lambda recipe, task: replace(recipe, width=task.narrow),
    "few steps": lambda recipe, task: replace(recipe, steps=task.few_steps * recipe.slowness),
    "little data": lambda recipe, task: replace(recipe, examples=task.few_examples),
    "shifted dev": lambda recipe, task: replace(recipe, shifted=1.0),
    "conflicting source": lambda recipe, task: replace(recipe, other_source="conflicting"),
    "wrong labels": lambda recipe, task: replace(recipe, flipped=0.35),
    "bad slice": lambda recipe, task: replace(recipe, shifted=0.25),
    "reused noise": lambda recipe, task: replace(recipe, noise=recipe.noise.replace("varied", "city")),
    "narrow beam": lambda recipe, task: replace(recipe, beams=1),
}

# Each is named as the advice that calls for it. One that doesn't apply leaves the recipe as it is.
REMEDIES = {
    "bigger_model": lambda recipe: replace(recipe, width=min(recipe.width * 16, 2 * TASKS[recipe.task].width)),
    "train_longer": lambda recipe: replace(
        recipe, steps=min(recipe.steps * 30, 3 * recipe.slowness * TASKS[recipe.task].steps)
    ),
    "more_data": lambda recipe: replace(recipe, examples=recipe.examples * 16),  # or all that there is
    "regularize": lambda recipe: replace(recipe, dropout=0.4),
    "match_dev": lambda recipe: replace(recipe, added=recipe.shifted),
    "fix_slice": lambda recipe: replace(recipe, added=1.0) if 0 < recipe.shifted < 1 else recipe,
    "separate_sources": lambda recipe: replace(recipe, other_source=None),
    "fix_train_labels": lambda recipe: replace(recipe, flipped=0.0),
    "more_noise": lambda recipe: replace(recipe, noise=recipe.noise and "varied"),
    "widen_search": lambda recipe: replace(recipe, beams=recipe.beams and 32),
}

# The advice that names each fault's cause.
CAUSES = {
    "small model": {"bigger_model"},
    "few steps": {"train_longer"},
    "little data": {"more_data", "regularize"},
    "shifted dev": {"match_dev"},
    "conflicting source": {"separate_sources"},
    "wrong labels": {"fix_train_labels"},
    "bad slice": {"fix_slice"},
    "reused noise": {"more_noise"},
    "narrow beam": {"widen_search"},
}


@dataclass(frozen=True)
class Scenario:
    task: str
    faults: tuple[str, ...]
    setting: tuple[tuple[str, object], ...] = ()  # what is no fault

    @property
    def name(self):
        setting = "".join(f", {key} {value}" for key, value in self.setting)
        return f"{self.task}{setting}: {' and '.join(self.faults) or 'healthy'}"

    @property
    def recipe(self):
        task = TASKS[self.task]
        recipe = Recipe(self.task, task.width, task.steps, task.examples)
        if self.task.startswith("noisy"):
            recipe = replace(recipe, noise="varied")
        recipe = replace(recipe, **dict(self.setting))
        for fault in self.faults:
            recipe = FAULTS[fault](recipe, task)
        return recipe


SINGLE = ("small model", "few steps", "little data", "shifted dev", "conflicting source", "wrong labels", "bad slice")
AGREEING, CODES = (("other_source", "agreeing"),), (("beams", 32),)
SHAPING = [
    *(
        Scenario(task, faults)
        for task in ("digits", "wine", "messages", "speech", "words")
        for faults in [(), *((fault,) for fault in SINGLE)]
    ),
    Scenario("noisy speech", ()),
    Scenario("noisy speech", ("reused noise",)),
    Scenario("noisy speech", ("reused noise",), (("noise", "rain"),)),
    Scenario("noisy speech", ("small model",)),
    Scenario("digits", (), CODES),
    Scenario("digits", ("narrow beam",), CODES),
    Scenario("speech", ("narrow beam",), CODES),
    Scenario("digits", ("small model",), CODES),
    Scenario("digits", (), AGREEING),
    Scenario("digits", ("few steps",), AGREEING),
    Scenario("speech", ("small model",), AGREEING),
    Scenario("digits", ("small model", "little data")),
    Scenario("digits", ("few steps", "bad slice")),
    Scenario("digits", ("wrong labels", "shifted dev")),
    Scenario("speech", ("little data", "bad slice")),
    Scenario("speech", ("few steps", "shifted dev")),
    Scenario("wine", ("small model", "shifted dev")),
    Scenario("messages", ("wrong labels", "bad slice")),
    Scenario("words", ("small model", "bad slice")),
    Scenario("words", ("little data", "conflicting source")),
    # A fit of under a hundred steps is too easy to tell.
    *(
        Scenario(task, ("few steps",), (("slowness", 20),))
        for task in ("digits", "wine", "messages", "speech", "words")
    ),
    Scenario("noisy speech", ("few steps",), (("slowness", 10),)),
]

# Other tasks, on which the callbacks were not run until the rules stood. They have been seen now, so a fair test of
# further changes to the rules needs new ones.
UNSEEN_TASKS = ("clothes", "sugar", "languages", "speakers", "spelling")
SET_ASIDE = [
    *(Scenario(task, faults) for task in UNSEEN_TASKS for faults in [(), *((fault,) for fault in SINGLE)]),
    Scenario("noisy speakers", ()),
    Scenario("noisy speakers", ("reused noise",)),
    Scenario("clothes", ("narrow beam",), CODES),
    Scenario("clothes", (), AGREEING),
    Scenario("sugar", ("few steps",), (("slowness", 10),)),
    Scenario("languages", ("few steps",), (("slowness", 20),)),
    Scenario("clothes", ("small model", "bad slice")),
    Scenario("sugar", ("wrong labels", "bad slice")),
    Scenario("speakers", ("little data", "shifted dev")),
    Scenario("spelling", ("few steps", "conflicting source")),
]
