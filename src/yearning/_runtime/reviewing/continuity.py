"""What ties a run to the ones before it: the sheet that was given, and the eyeball part that it freezes."""

import os
from functools import partial

from yearning._runtime.data.split import Split
from yearning._runtime.ranks import Ranks
from yearning._runtime.reviewing.examples import checks_by_index
from yearning._runtime.reviewing.reviewer import Plan, Reviewer, data_of
from yearning.analysis.review import carrying
from yearning.analysis.review.origin import Origin
from yearning.analysis.review.reading import read_sheet
from yearning.analysis.review.sheet import Sheet


class Continuity:
    def __init__(self, path: str | os.PathLike[str] | None, plan: Plan, *, is_vouched_for: bool) -> None:
        self.sheet: Sheet | None = None if path is None else read_sheet(path)
        self.written: Origin | None = None  # of the last sheet that this callback wrote
        self._given = carrying.checked_origin(self.sheet, plan.split) if self.sheet else None
        self._draw = plan.settled(self._given)[1]
        self._path, self._is_vouched_for = path, is_vouched_for
        self._fits: str | None = None  # the data that is known to fit the sheet

    def frozen(self, split: Split) -> Origin | None:
        is_settled = self._given is not None and self._given.draw == self._draw
        return self.written if self.written and self.written.data == data_of(split) and not is_settled else self._given

    def check_examples(self, split: Split, ranks: Ranks) -> None:
        if sheet := self.sheet:
            carrying.check_ids(sheet, split.ids)
            is_askable = split.has_index_ids and self.is_in_doubt(split)
            if is_askable and ranks.from_first(lambda: sheet.has_the_inputs(partial(checks_by_index, split.source))):
                self._fits = data_of(split)

    def is_in_doubt(self, split: Split) -> bool:
        """Whether only the labels can tell if the sheet is of these examples."""
        return self._given is not None and data_of(split) not in (self._given.data, self._fits)

    def check_labels(self, reviewer: Reviewer) -> None:
        if self.sheet and self.is_in_doubt(split := reviewer.evaluation.split):
            reviewer.check_labels(self.sheet, is_vouched_for=self._is_vouched_for)
            self._fits = data_of(split)

    def read_again(self, split: Split) -> None:
        """A person may have gone on tagging while the model trained."""
        if isinstance(self._path, str | os.PathLike) and (sheet := read_sheet(self._path)).origin == self._given:
            carrying.check_ids(sheet, split.ids)
            self.sheet = sheet
