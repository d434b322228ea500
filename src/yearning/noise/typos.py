"""Typing mistakes in strings."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from yearning.noise._base import Noise
from yearning.noise._draws import Strength, as_range, draw, on_the_host

_MARKERS = (r"\[[A-Z][A-Z0-9_]*\]", r"</?[^<>\s]+>")  # [CLS], <s>, </s>, <|endoftext|>
_KEYS = {
    key: (row, column + row / 2)
    for row, keys in enumerate(("qwertyuiop", "asdfghjkl", "zxcvbnm"))
    for column, key in enumerate(keys)
}
_NEIGHBOURS = {
    key: [other for other, (y, x) in _KEYS.items() if other != key and abs(y - row) <= 1 and abs(x - column) <= 1]
    for key, (row, column) in _KEYS.items()
}


class Typos(Noise):
    """Swaps, drops, doubles and mistypes letters, as on a QWERTY keyboard. Digits, spaces and punctuation stay.

    Args:
        rate: the chance of a mistake at each letter.
        keep: strings to leave intact, besides markers such as [CLS], <s> and <|endoftext|>.
    """

    def __init__(self, rate: Strength, *, keep: Sequence[str] = ()) -> None:
        self.rate = as_range(rate, "rate", least=0, most=1)
        self.keep = sorted(filter(None, [keep] if isinstance(keep, str) else keep), key=len, reverse=True)
        self._kept = re.compile(f"({'|'.join([*map(re.escape, self.keep), *_MARKERS])})")

    def __call__(self, batch: Sequence[str], *, generator: torch.Generator, lengths: Any = None) -> Any:
        if not (isinstance(batch, list | tuple) and all(isinstance(text, str) for text in batch)):
            raise TypeError(
                f"Typos takes a list of strings, not a {type(batch).__name__}. For token ids use `TokenNoise`."
            )
        host = on_the_host(generator)
        texts = []
        for text, rate in zip(batch, draw(self.rate, len(batch), host).tolist(), strict=True):
            parts = self._kept.split(text)
            parts[::2] = [_mistyped(part, rate, host) for part in parts[::2]]
            texts.append("".join(parts))
        return type(batch)(texts)


def _mistyped(text: str, rate: float, host: np.random.Generator) -> str:
    letters = list(text)
    places = np.flatnonzero(host.random(len(text)) < rate).tolist()
    for place, (kind, pick) in zip(places, host.random((len(places), 2)).tolist(), strict=True):
        letter, following = letters[place], text[place + 1 : place + 2]
        if not letter.isalpha():
            continue
        if kind < 0.25 and following.isalpha():
            letters[place], letters[place + 1] = following, letter
        elif kind < 0.5 and (near := _NEIGHBOURS.get(letter.lower())):
            key = near[int(pick * len(near))]
            letters[place] = key.upper() if letter.isupper() else key
        else:
            letters[place] = letter * 2 if pick < 0.5 else ""
    return "".join(letters)
