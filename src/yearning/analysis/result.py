"""What every kind of result does alike."""

import html
from typing import Any

from yearning.analysis.stored import plain_fields


class Result:
    """For a frozen dataclass whose `repr` is its summary."""

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON data. Numbers that are not finite become "nan", "inf" or "-inf"."""
        return plain_fields(self)
