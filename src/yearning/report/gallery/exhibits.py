"""An example as the things that a page can show: pictures, sound, text and tables."""

import base64
import dataclasses
import io
import math
import wave
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
from PIL import Image

from yearning.analysis.arrays import Array, to_numpy
from yearning.analysis.review.naming import shortened

Exhibit = dict[str, Any]  # has a `kind`: image, audio, text, table or html

_HIDDEN = {"label", "labels", "target", "targets", "y", "attention_mask", "token_type_ids", "mask", "lengths"}
_MOST_PIXELS, _MOST_LOSSLESS_PIXELS = 384, 128
_MOST_SECONDS = 15
_MOST_LETTERS, _MOST_CELLS, _MOST_PARTS = 5_000, 64, 8
_MOST_BYTES = 200 * 2**20


@dataclass(frozen=True)
class Curator:
    """How the user's examples are to be read. `render` gives what is shown in an example's place."""

    render: Callable[[Any], Any] | None = None
    sample_rate: int | None = None
    feature_names: Sequence[str] | None = None
    decode: Callable[[list[int]], str] | None = None

    def exhibits(self, examples: Sequence[Any], *, is_strict: bool = False) -> list[list[Exhibit]]:
        """Unless `is_strict`, an example that can't be shown says why in its place."""
        found = []
        for example in examples:
            try:
                found.append(self._exhibits(example))
            except Exception as error:
                if is_strict:
                    raise
                found.append([_text(f"(This can't be shown: {error!r})")])
        # One scale for all, so that a dark picture looks dark.
        pictures = [item["pixels"] for shown in found for item in shown if "pixels" in item]
        low = min((float(np.nanmin(pixels)) for pixels in pictures), default=0.0)
        high = max((float(np.nanmax(pixels)) for pixels in pictures), default=1.0)
        low, high = (0, 1) if low >= 0 and 0.5 <= high <= 1 else (low, high)
        room = _MOST_BYTES
        for shown in found:
            for place, item in enumerate(shown):
                if "pixels" in item:
                    item = _image(np.nan_to_num((item["pixels"] - low) / max(high - low, 1e-12) * 255).round())
                room -= len(item.get("source", ""))
                shown[place] = item if room >= 0 or "source" not in item else _text("(The page is full.)")
        return found

    def _exhibits(self, example: Any) -> list[Exhibit]:
        shown = example if self.render is None else self.render(example)
        found, cells = [], []
        parts = list(_parts(shown, hide_labels=self.render is None))
        has_text = self.render is None and any(isinstance(part, str) and " " in part for _, part in parts)
        for name, part in parts:
            if has_text and not self.sample_rate and getattr(part, "ndim", 0) == 1 and len(part) >= _MOST_CELLS:
                continue  # the features of that text
            if isinstance(part, Number) or getattr(part, "ndim", None) == 0:
                cells.append([name or "value", _number(to_numpy(part))])
            else:
                found.append(self._exhibit(part) | {"name": name})
        return found[:_MOST_PARTS] + [{"kind": "table", "rows": cells[:_MOST_CELLS]}] * bool(cells)

    def _exhibit(self, part: Any) -> Exhibit:
        if isinstance(part, str):
            return _text(part)
        if isinstance(part, Image.Image):
            return _encoded(part)
        if hasattr(figure := getattr(part, "figure", part), "savefig"):
            figure.savefig(buffer := io.BytesIO(), format="png", dpi=72)
            return {"kind": "image", "source": _data_url("image/png", buffer.getvalue())}
        if hasattr(part, "_repr_html_"):
            return {"kind": "html", "source": part._repr_html_()}
        if not (hasattr(part, "shape") or isinstance(part, list | tuple)):
            return _text(repr(part))
        return self._array(to_numpy(part.to_dense() if getattr(part, "is_sparse", False) else part))

    def _array(self, array: Array) -> Exhibit:
        if array.dtype.kind not in "biuf" or not array.size:
            return _text(" ".join(map(str, array.ravel()[:_MOST_LETTERS])))
        values = np.atleast_1d(array.squeeze())
        if self.sample_rate and (values.ndim == 1 or (values.ndim == 2 and min(values.shape) <= 2)):
            return _audio(values if values.ndim == 1 else values.mean(int(np.argmin(values.shape))), self.sample_rate)
        if values.ndim > 1:
            return _picture(values)
        names = (
            self.feature_names if self.feature_names is not None and len(self.feature_names) == len(values) else None
        )
        if names is None and values.dtype.kind == "i":
            ids = values[values >= 0][:_MOST_LETTERS].tolist()
            return _text(self.decode(ids) if self.decode else " ".join(map(str, np.trim_zeros(ids, "b"))))
        side = math.isqrt(len(values))
        if names is None and len(values) >= _MOST_CELLS and side**2 == len(values):
            return _picture(values.reshape(side, side))
        if names is None and len(values) > _MOST_CELLS:
            return _text(f"({len(values):,} numbers. To hear them, give `sample_rate=`; to see them, `render=`.)")
        titles = names or [f"input[{number}]" for number in range(len(values))]
        return {
            "kind": "table",
            "rows": [[str(title), _number(value)] for title, value in zip(titles, values, strict=True)],
        }


def as_line(exhibits: list[Exhibit]) -> str:
    """For the sheet, which has no pictures."""
    texts = [item.get("text") or ", ".join(map("=".join, item.get("rows", ()))) for item in exhibits]
    return shortened(" ".join(" | ".join(filter(None, texts)).split()))


def _parts(item: Any, *, hide_labels: bool, name: str = "") -> Iterator[tuple[str, Any]]:
    if dataclasses.is_dataclass(item) and not isinstance(item, type):
        item = {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
    item = item._asdict() if hasattr(item, "_asdict") else item
    if isinstance(item, Mapping):
        for key, part in item.items():
            if not (hide_labels and key in _HIDDEN):
                yield from _parts(part, hide_labels=hide_labels, name=str(key))
    elif isinstance(item, tuple) or (isinstance(item, list) and not all(isinstance(part, Number) for part in item)):
        if not hide_labels and isinstance(item, list) and len(item) > _MOST_PARTS:  # words
            yield name, item
            return
        for place, part in enumerate(item):
            # After an example's input come its label, and perhaps a file name.
            if not (hide_labels and place) or isinstance(part, str):
                yield from _parts(part, hide_labels=False, name=name)
    elif item is not None:
        yield name, item


def _text(text: str) -> Exhibit:
    return {"kind": "text", "text": shortened(text, _MOST_LETTERS)}


def _number(value: Any) -> str:
    return f"{value:.5g}" if value.dtype.kind == "f" else str(value)


def _picture(values: Array) -> Exhibit:
    while values.ndim > 3:
        values = values[len(values) // 2]
    if values.ndim == 3:
        values = values if values.shape[-1] <= 4 < values.shape[0] else values.transpose(1, 2, 0)
        values = values[..., :3] if values.shape[-1] in (3, 4) else values[..., 0]
    if values.dtype == np.uint8:
        return _image(values)
    step = max(max(values.shape[:2]) // (2 * _MOST_PIXELS), 1)
    pixels = values[::step, ::step].astype(np.float32)
    return (
        {"pixels": np.where(np.isfinite(pixels), pixels, np.nan)}
        if np.isfinite(pixels).any()
        else _text("(not finite)")
    )


def _image(pixels: Array) -> Exhibit:
    return _encoded(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)))


def _encoded(image: Image.Image) -> Exhibit:
    image = image.convert("L" if image.mode in ("L", "1") else "RGB")
    image.thumbnail((_MOST_PIXELS, _MOST_PIXELS))
    kind = "png" if max(image.size) <= _MOST_LOSSLESS_PIXELS else "jpeg"
    image.save(buffer := io.BytesIO(), kind, quality=90)
    return {"kind": "image", "source": _data_url(f"image/{kind}", buffer.getvalue()), "is_small": kind == "png"}


def _audio(samples: Array, sample_rate: int) -> Exhibit:
    samples = np.trim_zeros(np.nan_to_num(samples.astype(np.float32)), "b")[: _MOST_SECONDS * sample_rate]
    samples = samples / max(float(np.abs(samples).max(initial=0)), 1.0)
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, sample_rate, 0, "NONE", ""))
        file.writeframes((samples * 32_767).astype("<i2").tobytes())
    return {"kind": "audio", "source": _data_url("audio/wav", buffer.getvalue())}


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
