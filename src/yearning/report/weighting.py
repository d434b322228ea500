"""How loss weights are logged and charted."""

from yearning.analysis.estimate import Estimate
from yearning.analysis.weighting.result import Weighting, heaviest
from yearning.report.tensorboard import Charts, lines

SECTION = "yearning/source"


def errors(result: Weighting) -> dict[str, Estimate]:
    return {
        f"{SECTION}/{name}/error": source.error for name, source in heaviest(result.sources).items() if source.error
    }


def scalars(result: Weighting) -> dict[str, float]:
    return {
        **{tag: error.value for tag, error in errors(result).items()},
        **_shares(result),
        "yearning/effective_sample_size": result.effective_sample_size,
    }


def charts(result: Weighting) -> Charts:
    tags = {"train error": list(errors(result)), "share of the weight": list(_shares(result))}
    return {"yearning: sources": {title: lines(of) for title, of in tags.items() if of}}


def _shares(result: Weighting) -> dict[str, float]:
    return {f"{SECTION}/{name}/share": source.share for name, source in heaviest(result.sources).items()}
