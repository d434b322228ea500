"""Where a sheet's rows come from. Every row repeats it, so that it survives sorting, deleting and mailing."""

from dataclasses import dataclass

from yearning.analysis.estimate import Estimate

SHEET_VERSION = 1
SUSPECTS = "suspects"  # in place of a split, on the sheet of suspect training labels


@dataclass(frozen=True)
class Origin:
    """What a later run needs to freeze the eyeball part, and a tally to turn shares into error.

    Attributes:
        examples, data: the size of the split, and a hash of its content.
        dataset: the length of the dataset that the ids index; 0 if they are only positions in a stream of batches.
        draw, start, stop: the eyeball part is the `draw`-th, and this stretch of the order that `seed` gives.
        first_gap: blackbox minus eyeball error, before anyone had looked.
        covers: the share of the eyeball error that its mistakes carry. Below 1 only for regression.
        classes: how many the model has; 0 if that is unknown.
    """

    split: str
    examples: int
    dataset: int
    data: str
    seed: int = 0
    draw: int = 1
    start: int = 0
    stop: int = 0
    first_gap: float = 0.0
    error: Estimate | None = None
    covers: float = 1.0
    is_rate: bool = True
    classes: int = 0

    def __str__(self) -> str:
        figures = (self.error.value, *self.error.bounds) if self.error else ()
        return (
            f"yearning={SHEET_VERSION} split={self.split} examples={self.examples} dataset={self.dataset} "
            f"data={self.data} seed={self.seed} draw={self.draw} eyeball={self.start}:{self.stop} "
            f"gap={self.first_gap:.6g} error={':'.join(f'{figure:.6g}' for figure in figures) or 'none'} "
            f"covers={self.covers:.6g} rate={self.is_rate:d} classes={self.classes}"
        )

    @staticmethod
    def parse(text: str) -> Origin:
        try:
            parts = dict(part.split("=") for part in text.lower().split())
            if int(parts["yearning"]) <= SHEET_VERSION:
                start, stop = map(int, parts["eyeball"].split(":"))
                examples, dataset, seed, draw = (int(parts[key]) for key in ("examples", "dataset", "seed", "draw"))
                error = None if parts["error"] == "none" else Estimate(*map(float, parts["error"].split(":")))
                figures = (
                    float(parts["gap"]),
                    error,
                    float(parts["covers"]),
                    parts["rate"] == "1",
                    int(parts["classes"]),
                )
                return Origin(parts["split"], examples, dataset, parts["data"], seed, draw, start, stop, *figures)
        except KeyError, TypeError, ValueError:
            raise ValueError("has been edited. Copy it from the sheet as it was written") from None
        raise ValueError("is from a newer yearning. Upgrade yearning to read it")
