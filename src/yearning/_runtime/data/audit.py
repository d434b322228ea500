"""Whether the splits can bear a verdict: are they held out, and free of augmentation?"""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

from yearning._runtime.data.catalog import Catalog
from yearning._runtime.data.origins import Indices, count_shared, origins
from yearning._runtime.data.split import Split
from yearning._runtime.data.twins import count_shared_with_twin
from yearning.analysis.arrays import Array
from yearning.analysis.repeats import find_repeats

_MANY_REPEATS = 0.05


class Finding(NamedTuple):
    objection: str | None = None  # why no verdict may rest on the split
    notes: tuple[str, ...] = ()
    is_augmented: bool = False


class Auditor:
    def __init__(self) -> None:
        self.descriptions: dict[str, dict[str, Any]] = {}  # of the splits last audited, as JSON data
        self._splits: dict[str, Split] = {}
        self._findings: dict[str, Finding] = {}
        self._is_redrawn = False

    def expect(self, descriptions: dict[str, dict[str, Any]]) -> None:
        """Take the `descriptions` of the run whose checkpoint is being loaded."""
        self.descriptions, self._splits = descriptions, {}

    def audit(self, train: Split, held: Mapping[str, Split], catalog: Catalog) -> Mapping[str, Finding]:
        """Raises if train-dev holds examples that are trained on, since it has no other purpose."""
        splits = {"train": train, **held}
        if splits == self._splits:
            return self._findings
        if not self._splits:
            self._is_redrawn = self._differs("train", train) and any(
                map(self._differs, held, held.values(), strict=True)
            )
        trained_on, train_hashes = catalog.trained_on(), train.population_hashes()
        findings = {
            name: _overlap(name, split, train, _count_trained_on(split, train, trained_on), train_hashes)
            for name, split in held.items()
        }
        for (earlier, first), (name, second) in itertools.combinations(held.items(), 2):
            if first.fingerprint == second.fingerprint:
                note = f"The same examples are given as {_title(earlier)} and {_title(name)}, so their gap is 0."
                findings[name] = findings[name]._replace(notes=(*findings[name].notes, note))
        findings["train"] = Finding(self._objection_to_the_run(catalog), _note_on_transforms(train))
        self._findings = {name: findings[name]._replace(is_augmented=name in augmented(splits)) for name in splits}
        self._splits, self.descriptions = splits, {name: describe(split) for name, split in splits.items()}
        return self._findings

    def _differs(self, name: str, split: Split) -> bool:
        """Other examples but as many: what an unseeded split gives in a new process."""
        before = self.descriptions.get(name)
        if before is None or split.is_random or not split.has_index_ids:
            return False
        is_as_long = (before["examples"], before["sampled_from"]) == (len(split), split.population)
        return is_as_long and before["fingerprint"] != split.fingerprint

    def _objection_to_the_run(self, catalog: Catalog) -> str | None:
        if catalog.is_trial_run:
            return "`fast_dev_run` evaluates only a few batches."
        if self._is_redrawn:
            return (
                "The splits hold other examples than when the checkpoint was saved, so held-out ones may have "
                "been trained on. Split with a fixed seed, as `hold_out` does."
            )
        return None


def augmented(splits: Mapping[str, Split]) -> list[str]:
    # A collate function that is random for dev too, as in masked language modelling, is part of the task.
    is_task_random = all(split.has_random_collate for split in splits.values())
    return [name for name, s in splits.items() if s.is_random or (s.has_random_collate and not is_task_random)]


def describe(split: Split) -> dict[str, Any]:
    return {
        "fingerprint": split.fingerprint,
        "examples": len(split),
        "sampled_from": split.population,
        "ids": "dataset index" if split.has_index_ids else "position",
    }


def _note_on_transforms(train: Split) -> tuple[str, ...]:
    framing = ", and framed as dev is" * any("Crop" in name for name in train.left_out)
    note = f"The training examples are measured without {', '.join(train.left_out)}{framing}."
    return (note,) if train.left_out else ()


def _title(name: str) -> str:
    return "train-dev" if name == "train_dev" else name


def _count_trained_on(split: Split, train: Split, trained_on: list[tuple[Any, Indices]]) -> int:
    if split.source is train.source:
        return split.population
    stores = [origin for dataset, drawn in trained_on for origin in origins(dataset, drawn)]
    twins = (count_shared_with_twin(split.source, train.source, *source) for source in trained_on)
    return count_shared(split.origins, train.origins + stores) or sum(twins)


def _overlap(name: str, split: Split, train: Split, shared: int, train_hashes: Array) -> Finding:
    title, total = _title(name), split.population
    if shared and name == "train_dev":
        raise ValueError(
            f"{shared:,} of train-dev's {total:,} examples overlap the training set. Split them off with "
            "`train, train_dev = yearning.hold_out(dataset, 0.1)`, and train on `train` alone. Split an "
            "augmented copy of the dataset with the same call."
        )
    repeats = find_repeats(split.hashes, train_hashes, train.population)
    count = f"{shared:,}" if shared else f"{repeats.count:,}" if repeats.is_exact else f"about {repeats.count:,}"
    if shared or repeats.is_copy:
        return Finding(
            f"Train and {title} overlap: {count} of {title}'s {total:,} examples are trained on, so its error "
            "says nothing about new data. Give it examples of its own."
        )
    note = f"Rows of {title} that repeat a row of train: {count} of {total:,}."
    if repeats.count > _MANY_REPEATS * total:
        note += f" Unless new data will repeat them too, {title}'s error is too low: drop the copies before splitting."
    return Finding(notes=(note,) if repeats.count else ())
