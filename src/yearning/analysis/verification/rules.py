"""From the verdicts of cases to a verdict on the system."""

from collections import Counter
from collections.abc import Sequence

from yearning.analysis.estimate import Estimate
from yearning.analysis.verification.case import Case
from yearning.analysis.verification.result import Verdict, Verification
from yearning.analysis.verification.widths import Decoded, Quality, compare, share

_MISTAKES, _REACHABLE = ("search", "scoring", "unreachable"), ("search", "scoring")
_MOST, _SUBSTANTIAL = 0.5, 0.25


def judge(runs: Sequence[Decoded], quality: Quality | None) -> Verification:
    """The first run is with the user's own settings; any others are at other beam widths."""
    cases = runs[0].cases
    search, scoring = (share(cases, (verdict,), _REACHABLE) for verdict in _REACHABLE)
    unreachable = share(cases, ("unreachable",), _MISTAKES)
    widths, wider = compare(runs, quality) if runs[1:] else ((), None)
    return Verification(
        _verdict(search, scoring, unreachable),
        cases,
        error=share(cases, _MISTAKES),
        search=search,
        scoring=scoring,
        unreachable=unreachable,
        beams=runs[0].width,
        widths=widths,
        wider=wider,
        notes=tuple(_notes(cases)),
    )


def _verdict(search: Estimate | None, scoring: Estimate | None, unreachable: Estimate | None) -> Verdict:
    if unreachable is None:
        return "no_mistakes"
    if unreachable.bounds[0] > _MOST:
        return "unreachable"
    if search is None or scoring is None:
        return "cant_tell"
    if min(search.bounds[0], scoring.bounds[0]) > _SUBSTANTIAL:
        return "both"
    return "search" if search.bounds[0] > _MOST else "scoring" if scoring.bounds[0] > _MOST else "cant_tell"


def _notes(cases: Sequence[Case]) -> list[str]:
    notes = []
    if reasons := Counter(case.reason for case in cases if case.reason):
        notes.append(f"Unreachable references: {'; '.join(f'{n:,} {reason}' for reason, n in reasons.most_common())}.")
    if truncated := sum(case.is_truncated for case in cases):
        notes.append(f"The length limit cut {truncated:,} of the outputs short. See `max_new_tokens`.")
    if truncated > len(cases) / 2:
        notes.append("References are scored as ending where they do. If the model never ends, give `eos_token_id`.")
    answers = Counter(case.exact for case in cases if case.exact)
    if answers:
        notes.append(
            f"Exact search on the {answers.total():,} scoring cases: {answers['optimal']:,} outputs are optimal, "
            f"{answers['better_found']:,} can be beaten, and {answers['out_of_budget']:,} ran out of budget."
        )
    if answers["better_found"]:
        notes.append("Those that can be beaten are search errors too, but no search would give their references.")
    return notes
