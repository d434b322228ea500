"""Beam search, exact search and verdicts against brute force, on a toy vocabulary."""

import json
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import yearning as yn
from tests.search.models import END, START, best, by_hand, everything, stepwise, table
from yearning.analysis.verification.result import Verification

quickly = settings(max_examples=30, deadline=None, derandomize=True, database=None)
penalties = st.sampled_from([-0.5, 0.0, 0.6, 1.0, 2.0])
INPUTS = list(range(12))


def searched(scores, **options):
    model = stepwise(scores)
    return yn.beam_search(model.step, model.encode(INPUTS), start=START, end=END, **options)


@quickly
@given(st.integers(0, 999), penalties, st.integers(1, 4))
def test_a_beam_that_drops_nothing_finds_the_best_sequence(seed, length_penalty, limit):
    scores = table(seed)
    found = searched(scores, num_beams=150, max_new_tokens=limit, length_penalty=length_penalty, early_stopping="never")
    assert [item.tokens for item in found] == [best(scores, number, limit, length_penalty) for number in INPUTS]
    assert [item.score for item in found] == pytest.approx(
        [by_hand(scores, n, found[n].tokens, length_penalty) for n in INPUTS], abs=1e-4
    )
    assert [item.is_truncated for item in found] == [END not in item.tokens for item in found]


@quickly
@given(st.integers(0, 999), penalties, st.integers(1, 3), st.sampled_from([2, 6, 500]))
def test_verdicts_and_exact_search_agree_with_brute_force(seed, length_penalty, beams, budget):
    scores, candidates = table(seed), everything(4)[1:]
    references = [candidates[(seed + 7 * number) % 12] for number in INPUTS]
    options = {"num_beams": beams, "max_new_tokens": 4, "length_penalty": length_penalty}
    for case in yn.verify_search(stepwise(scores), INPUTS, references, generate=options, exact=budget).cases:
        output, reference = [*case.output, END][:4], references[case.id]
        ours, theirs, top = (
            by_hand(scores, case.id, item, length_penalty)
            for item in (output, reference, best(scores, case.id, 4, length_penalty))
        )
        assert case.verdict == ("correct" if output == reference else "search" if theirs > ours + 1e-4 else "scoring")
        assert (case.exact is not None) == (case.verdict == "scoring")
        if case.exact == "better_found":
            assert (
                ours
                < case.better_score
                == pytest.approx(by_hand(scores, case.id, [*case.better, END][:4], length_penalty), abs=1e-4)
            )
        if case.exact == "optimal" or (case.exact and budget == 500):
            assert (case.better_score or ours) == pytest.approx(top, abs=2e-4)


def test_exact_search_keeps_to_its_budget():
    rows, model = [], stepwise(table(0, sharpness=0.3))
    counting = yn.search.Stepwise(
        model.encode, lambda tokens, state: rows.append(len(tokens)) or model.step(tokens, state), START, END
    )

    def spent(exact):
        rows.clear()
        (case,) = yn.verify_search(
            counting, [0], [[2]], generate={"num_beams": 20, "max_new_tokens": 12}, exact=exact
        ).cases
        return case.exact, sum(rows)

    (answer, total), (_, without) = spent(40), spent(False)
    assert answer == "out_of_budget"
    assert 30 <= total - without <= 40


def planted(seed, count=200):
    """A model, and for each input the sequence that it likes best."""
    scores = table(seed, count, sharpness=1.0)
    scores[:, START, START, END] = -math.inf
    scores = scores.log_softmax(-1)
    return scores, list(range(count)), [best(scores, number, 4, 1.0) for number in range(count)]


def test_a_narrow_beam_is_blamed_on_search_and_a_wider_one_helps():
    scores, inputs, references = planted(0)
    options = {"num_beams": 1, "max_new_tokens": 4, "early_stopping": "never"}
    result = yn.verify_search(stepwise(scores), inputs, references, generate=options, widths=[2, 40])
    assert (result.verdict, result.search.value, result.wider) == ("search", 1, "helps")
    assert [width.beams for width in result.widths] == [1, 2, 40]
    assert result.widths[0].error.value > result.widths[1].error.value > result.widths[2].error.value == 0
    interval = stats.binomtest(len(result.mistakes), 200).proportion_ci()
    assert result.error.bounds == pytest.approx((interval.low, interval.high))
    assert Verification.from_dict(json.loads(json.dumps(result.to_dict(), allow_nan=False))) == result
    assert result.plot().lines


def test_a_bad_model_is_blamed_on_scoring_and_a_wider_beam_buys_nothing():
    _, inputs, references = planted(0)
    options = {"num_beams": 30, "max_new_tokens": 4, "early_stopping": "never"}
    result = yn.verify_search(stepwise(planted(1)[0]), inputs, references, generate=options, widths=[60])
    assert (result.verdict, result.scoring.value, result.wider) == ("scoring", 1, "no_gain")


def test_finished_inputs_are_dropped_and_what_no_step_changes_is_not_copied():
    def step(tokens, state):
        seen.append((len(tokens), state.data_ptr()))
        has_ended = (tokens.shape[1] >= state)[:, None]
        return torch.where(has_ended, torch.tensor([-99, 0, -9, -9.5]), torch.tensor([-99, -50, 0, -0.5])), state

    seen = []
    found = yn.beam_search(step, torch.tensor([2, 6]), start=START, end=END, num_beams=2)
    assert [len(item.tokens) for item in found] == [2, 6]
    assert [rows for rows, _ in seen] == [2, 4, 2, 2, 2, 2]
    assert len({memory for _, memory in seen[2:]}) == 1


def test_a_state_that_is_written_in_place_is_reordered_all_the_same():
    scores = table(3)

    def step(tokens, state):
        logits = scores[state["input"], state["before"], tokens[:, -1]]
        state["before"].copy_(tokens[:, -1])
        return logits, state

    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            found = yn.beam_search(step, stepwise(scores).encode(INPUTS), start=START, end=END, max_new_tokens=6)
        assert found == searched(scores, max_new_tokens=6)


def test_a_state_that_is_reordered_wrongly_is_caught():
    model = stepwise(table(0))
    careless = yn.search.Stepwise(
        model.encode,
        model.step,
        START,
        END,
        reorder=lambda state, rows: {name: part[rows.sort().values] for name, part in state.items()},
    )
    with pytest.raises(ValueError, match="scoring that output again"):
        yn.verify_search(careless, INPUTS, [[2]] * 12, generate={"max_new_tokens": 8})
    with pytest.raises(ValueError, match=r"shape \(2, 3, 8\), but there are 3 rows.*reorder="):
        yn.beam_search(model.step, (torch.zeros(3), torch.zeros(2, 3, 8)), start=START, end=END)


@pytest.mark.parametrize(("length_penalty", "verdict"), [(1, "search"), (0, "scoring")])
def test_the_length_penalty_decides(length_penalty, verdict):
    each = {"long": [-1] * 6, "short": [-2, -2]}
    model = yn.search.Custom(score=lambda inputs, texts: [each[text] for text in texts], length_penalty=length_penalty)
    assert yn.verify_search(model, ["input"], ["long"], outputs=["short"]).cases[0].verdict == verdict


def test_ones_own_decoder_with_ties_several_references_and_is_correct():
    scores = {"out": -2.0, "tie": -2.0, "high": -1.0, "low": -3.0, "never": -math.inf, "OUT": -9.0}
    model = yn.search.Custom(
        decode=lambda inputs, word: [word] * len(inputs),
        score=lambda _, texts: torch.tensor([scores[text] for text in texts]),
    )
    references = ["out", "tie", {"low", "high"}, {"never", "low"}, "never", "OUT"]
    result = yn.verify_search(
        model,
        list("abcdef"),
        references,
        generate={"word": "out"},
        is_correct=lambda ours, theirs: ours == theirs.lower(),
    )
    assert [case.verdict for case in result.cases] == [
        "correct",
        "scoring",
        "search",
        "scoring",
        "unreachable",
        "correct",
    ]
    assert (result.cases[2].reference, result.verdict) == ("high", "cant_tell")
    scores["high"] = math.nan
    with pytest.raises(ValueError, match="NaN"):
        yn.verify_search(model, ["a"], ["high"], generate={"word": "out"})


@pytest.mark.parametrize(
    ("output", "reference"),
    [
        ([(0, 1), (1, 2)], [(0, 1), (1, 2)]),
        ("hi", ["hello", "hi"]),
        (["a"], [["b"], ["a"]]),
        (torch.tensor([5, 0]), [5, 0, 0]),
        (b"x", b"x"),
    ],
)
def test_ones_own_kinds_of_sequence_match_and_can_be_stored(output, reference):
    model = yn.search.Custom(score=lambda inputs, sequences: [-1.0] * len(sequences), pad=0)
    result = yn.verify_search(model, ["input"], [reference], outputs=[output])
    assert json.loads(json.dumps(result.to_dict()))["verdict"] == "no_mistakes"


def test_an_output_that_its_own_score_rules_out_is_refused():
    with pytest.raises(ValueError, match="not what the decoder maximises"):
        yn.verify_search(yn.search.Custom(decode=list, score=lambda *_: [-math.inf]), ["a"], ["b"])


def test_a_case_shows_where_its_sequences_part():
    scores = table(0)
    (output,) = searched(scores, max_new_tokens=6, length_penalty=2.0)[:1]
    reference = [*output.tokens[:2], 2 + (output.tokens[2] - 1) % 3]
    (case,) = yn.verify_search(
        stepwise(scores), [0], [reference], generate={"max_new_tokens": 6, "length_penalty": 2.0}
    ).cases
    assert case.parts_at == 2
    assert sum(case.reference_tokens.scores) == pytest.approx(by_hand(scores, 0, [*reference, END], 0))
    assert f"| {reference[2]} " in str(case)
