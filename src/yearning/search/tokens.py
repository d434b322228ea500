"""References as the tokens that a decoder would have to emit."""

import itertools
import operator
from collections.abc import Collection, Sequence
from typing import Any

from yearning.search.space import Rules
from yearning.search.system import Reference

NO_TOKENIZER = "Texts need a tokenizer. Give `tokenizer=`, or lists of token ids."


def as_ids(sequence: Any) -> list[int]:
    try:
        return list(map(operator.index, sequence))
    except TypeError as error:
        raise TypeError(f"A sequence is {sequence!r:.60}. Give a text, or a list of token ids.") from error


def content(ids: Sequence[int], ends: Collection[int], pad: int | None) -> list[int]:
    """What comes before the first end token, without padding. Negative ids, such as -100, are padding too."""
    given = [token for token in as_ids(ids) if token >= 0]
    kept = list(itertools.takewhile(lambda token: token not in ends, given))
    if len(kept) == len(given):  # before an end token, the id that pads is a token like any other
        while kept and kept[-1] == pad:
            kept.pop()
    return kept


def spelled(shown: Any, contents: Sequence[list[int]], rules: Rules, unknown: int | None) -> Reference:
    """A reference is never cut. One that just fills the limit is what the decoder would emit, with no end token."""
    known = [ids for ids in contents if unknown is None or unknown in rules.ends or unknown not in ids]
    if not known:
        return Reference(shown, [], "lost to <unk>")
    whole = [ids if len(ids) == rules.limit else [*ids, *rules.ends[:1]] for ids in known if len(ids) <= rules.limit]
    if not whole:
        return Reference(shown, [], "too long")
    if not (whole := [ids for ids in whole if len(ids) == rules.limit or rules.ends]):
        return Reference(shown, [], "too short, with no end token")
    return Reference(shown, [list(ids) for ids in dict.fromkeys(map(tuple, whole))])
