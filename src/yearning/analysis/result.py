"""What every kind of result does alike."""

import html
from collections.abc import Iterator
from typing import Any

from yearning.analysis.blocks import Block, as_text
from yearning.analysis.stored import plain_fields

STALE = "A later evaluation failed, so this may not describe the model as it is now."
OTHER_WEIGHTS = "The weights are those of"


class Result:
    """For a frozen dataclass whose `repr` is its summary."""

    def blocks(self) -> Iterator[Block]:
        """The parts of the summary."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self.blocks())

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON data. Numbers that are not finite become "nan", "inf" or "-inf"."""
        return plain_fields(self)


class ArrayResult(Result):
    """For one that holds arrays, which `==` can't compare as a dataclass would."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.to_dict() == other.to_dict()
