"""Scores, outputs and verdicts against `generate` itself."""

import itertools
import sys

import numpy as np
import pytest
import torch

import yearning as yn
from tests.search.models import KINDS, OWN_OPTIONS, SIZE, generated, inputs_for, tiny, tokenizer
from yearning.search import kernels
from yearning.search.hf import space

every_kind = pytest.mark.parametrize("kind", KINDS)

SETTINGS = [
    {},
    {"length_penalty": 0.0},
    {"length_penalty": 2.0, "early_stopping": "never"},
    {"length_penalty": -0.5, "early_stopping": True},
    {"repetition_penalty": 1.7},
    {"no_repeat_ngram_size": 2},
    {"min_length": 8},
    {"min_new_tokens": 3, "renormalize_logits": True},
    {"forced_bos_token_id": 7, "forced_eos_token_id": 1, "eos_token_id": 1, "pad_token_id": 0},
    {"max_new_tokens": 2},
    {"eos_token_id": [1, 8], "bad_words_ids": [[9], [10, 11]]},
    {"num_beams": 1, "repetition_penalty": 1.7, "min_new_tokens": 2},
]


def options_for(kind, settings=()):
    return {"num_beams": 3, "max_new_tokens": 9} | OWN_OPTIONS.get(kind, {}) | dict(settings)


def verify(model, inputs, references, options, **more):
    return yn.verify_search(model, inputs, references, generate=options, **more).cases


@every_kind
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_outputs_and_scores_are_those_of_generate_on_each_input_alone(kind, settings):
    model, inputs, options = tiny(kind), inputs_for(kind), options_for(kind, settings)
    tokens, scores = zip(*(generated(model, item, options) for item in inputs), strict=True)
    wrong = [[12] * 30] * len(inputs)
    for cases in (verify(model, inputs, wrong, options), verify(model, inputs, wrong, options, outputs=tokens)):
        assert [list(map(int, case.output_tokens.tokens)) for case in cases] == list(tokens)
        assert [case.output_score for case in cases] == pytest.approx(scores, abs=1e-4)
    found = yn.search.fast_generate(model, inputs, **options)
    assert [item.tokens for item in found] == list(tokens)
    assert [item.score for item in found] == pytest.approx(scores, abs=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"encoder_repetition_penalty": 1.5, "encoder_no_repeat_ngram_size": 2},
        {"logits_processor": [lambda ids, scores: scores - ids.shape[1] * (torch.arange(SIZE) % 2)]},
    ],
)
def test_processors_that_depend_on_the_input_or_are_the_users_own(settings):
    model, inputs, options = tiny("T5"), inputs_for("T5"), options_for("T5", settings)
    tokens, scores = zip(*(generated(model, item, options) for item in inputs), strict=True)
    cases = verify(model, inputs, [[12] * 30] * len(inputs), options, outputs=tokens)
    assert [case.output_score for case in cases] == pytest.approx(scores, abs=1e-4)


def test_a_prefix_function_is_told_the_inputs_number():
    options = options_for(
        "T5", {"prefix_allowed_tokens_fn": lambda number, ids: [6 + number] if len(ids) == 1 else [1]}
    )
    cases = verify(tiny("T5"), inputs_for("T5", 3), [[6], [6], [8]], options)
    assert [case.title for case in cases] == [
        "correct",
        "unreachable, banned by PrefixConstrainedLogitsProcessor",
        "correct",
    ]


@every_kind
def test_a_reference_scores_what_generate_gives_it_and_a_narrow_beam_is_blamed(kind):
    model, inputs = tiny(kind), inputs_for(kind, 24)
    wide = options_for(
        kind, {"num_beams": 30, "no_repeat_ngram_size": 3, "min_new_tokens": 1, "early_stopping": "never"}
    )
    references, scores = zip(*(generated(model, item, wide) for item in inputs), strict=True)
    mistakes = yn.verify_search(model, inputs, references, generate=wide | {"num_beams": 2}).mistakes
    assert len(mistakes) > 3
    assert [case.reference_score for case in mistakes] == pytest.approx(
        [scores[case.id] for case in mistakes], abs=1e-4
    )
    assert {case.verdict for case in mistakes} == {"search"}


@every_kind
@pytest.mark.parametrize(
    "settings", [{"min_length": 5, "no_repeat_ngram_size": 2}, {"max_new_tokens": None, "max_length": 12}], ids=str
)
def test_a_case_does_not_depend_on_its_batch(kind, settings):
    model, inputs, options = tiny(kind), inputs_for(kind, 12), options_for(kind, settings)
    references = [[6 + number % 7, 9, 7 + number % 5][: 1 + number % 3] for number in range(12)]
    together = verify(model, inputs, references, options)
    alone = [verify(model, [item], [reference], options)[0] for item, reference in zip(inputs, references, strict=True)]
    assert [(case.title, case.output) for case in together] == [(case.title, case.output) for case in alone]
    assert [case.reference_score for case in together] == pytest.approx(
        [case.reference_score for case in alone], abs=1e-4
    )


@every_kind
@pytest.mark.parametrize("length_penalty", [0.0, 1.0])
def test_exact_search_agrees_with_brute_force(kind, length_penalty):
    model, inputs = tiny(kind), inputs_for(kind, 5)
    options = options_for(kind, {"num_beams": 2, "max_new_tokens": 3, "length_penalty": length_penalty})
    every = options | {"num_beams": SIZE**2, "early_stopping": "never"}  # so wide that it drops nothing
    cases = verify(model, inputs, [[[token, token] for token in (12, 13)]] * 5, options, exact=True)
    assert any(case.exact for case in cases)
    for case, item in zip(cases, inputs, strict=True):
        if case.exact:
            assert case.exact != "out_of_budget"
            assert (case.better_score or case.output_score) == pytest.approx(generated(model, item, every)[1], abs=1e-4)


@every_kind
def test_logits_are_held_for_a_few_positions_at_a_time(kind, monkeypatch):
    model, inputs, options = (
        tiny(kind),
        inputs_for(kind),
        options_for(kind, {"max_new_tokens": 40, "repetition_penalty": 1.2}),
    )
    arguments = model, inputs, [[6 + at % 7 for at in range(30 + number)] for number in range(7)], options
    expected, sizes = verify(*arguments, outputs=[[7]] * 7), []
    monkeypatch.setitem(space._MOST_LOGITS, "cpu", 8 * SIZE)
    model.get_output_embeddings().register_forward_hook(lambda *call: sizes.append(call[-1].numel()))
    cases = verify(*arguments, outputs=[[7]] * 7)
    assert max(sizes) <= (8 + 3) * SIZE  # Whisper gives logits for its prefix too
    assert [case.reference_score for case in cases] == pytest.approx(
        [case.reference_score for case in expected], abs=1e-4
    )


def test_pad_equals_the_end_token():
    (case,) = verify(tiny("GPT-2"), [[7, 8]], torch.tensor([[5, 6, 1, 1]]), options_for("GPT-2", {"pad_token_id": 1}))
    assert case.reference_tokens.tokens == ("5", "6", "1")


def test_a_whisper_reference_with_and_without_its_prefix():
    references = [[2, 3, 4, 5, 7, 8, 1], [7, 8], [3, 4, 5, 7, 8, 1, -100]]
    cases = verify(tiny("Whisper"), inputs_for("Whisper", 1) * 3, references, options_for("Whisper"))
    assert [case.reference_score for case in cases] == pytest.approx([cases[0].reference_score] * 3)
    assert cases[0].reference_tokens.tokens == ("7", "8", "1")


def test_a_bart_reference_gets_its_forced_first_token():
    cases = verify(
        tiny("BART"), [[7, 8]] * 3, [[2, 0, 9, 2, 1], [0, 9], [9]], options_for("BART", {"forced_bos_token_id": 0})
    )
    assert {case.reference_tokens.tokens for case in cases} == {("0", "9", "2")}
    assert cases[0].reference_tokens.scores[0] == 0


def test_the_same_text_in_other_tokens_is_correct_and_the_generated_ids_are_scored():
    model, options = (
        tiny("T5"),
        options_for("T5", {"sequence_bias": [[[6], 9.0], [[6, 7], 20.0], [[7, 1], 30.0]], "num_beams": 1}),
    )
    tokens, score = generated(model, [9, 10, 1], options)
    assert (tokens, tokenizer()("ab").input_ids) == ([6, 7, 1], [8, 1])
    (case,) = verify(model, ["cd"], ["ab"], options, tokenizer=tokenizer())
    assert (case.verdict, case.output, case.output_score) == ("correct", "ab", pytest.approx(score, abs=1e-4))


def test_what_cannot_be_reached_is_named_and_kept_out_of_the_search_share():
    references = ["c" * 30, "cxd", "cdcd", "c", ["cxd", "cde"], "g" * 20]
    options = {"num_beams": 2, "no_repeat_ngram_size": 2, "min_new_tokens": 2}  # the default limit is 20
    result = yn.verify_search(tiny("T5"), ["ab"] * 6, references, tokenizer=tokenizer(), generate=options)
    banned = ["banned by NoRepeatNGramLogitsProcessor", "banned by MinLengthLogitsProcessor"]
    assert [case.reason for case in result.cases] == ["too long", "lost to <unk>", *banned, None, banned[0]]
    assert result.cases[0].reference == "c" * 30
    assert (result.unreachable.value, result.search.value + result.scoring.value) == (5 / 6, 1)


def test_a_reference_is_not_cut_at_an_end_token_inside_it():
    options = options_for(
        "T5", {"eos_token_id": [1, 10], "sequence_bias": [[[9], 9.0], [[9, 10], 30.0]], "num_beams": 1}
    )
    cases = verify(tiny("T5"), ["ab"] * 2, ["cd", "cde"], options, tokenizer=tokenizer())
    assert [case.title for case in cases] == ["correct", "unreachable, cut short by an end token inside it"]


def test_truncated_outputs_are_flagged_even_if_an_end_is_forced():
    for kind in ("T5", "BART"):
        (case,) = verify(tiny(kind), [[7]], [[9]], {"num_beams": 2, "max_new_tokens": 3, "min_new_tokens": 3})
        assert case.is_truncated


def test_a_padded_batch_gives_the_cases_of_its_texts_and_the_model_stays_in_its_mode():
    model, texts, tok = tiny("T5").train(), ["ab", "cdefg", "gg"], tokenizer()
    expected = verify(model, texts, texts, options_for("T5"), tokenizer=tok)
    padded = tok(texts, padding=True, return_tensors="pt")
    for inputs, references in itertools.product((padded, padded.input_ids), (padded.input_ids, texts)):
        assert verify(model, inputs, references, options_for("T5"), tokenizer=tok) == expected
    assert model.training


def test_the_other_cpu_library_gives_the_same_scores_and_is_taken_off_again(monkeypatch):
    arguments = (model := tiny("BART")), inputs_for("BART"), [[7, 8]] * 7, options_for("BART")
    expected = verify(*arguments)
    monkeypatch.setattr(kernels, "_FEWEST_WEIGHTS", 0)
    monkeypatch.setattr(kernels, "_is_onednn_faster", torch.backends.mkldnn.is_available)
    cases = verify(*arguments)
    assert [case.output for case in cases] == [case.output for case in expected]
    assert [case.reference_score for case in cases] == pytest.approx(
        [case.reference_score for case in expected], abs=1e-5
    )
    assert not any("forward" in vars(part) for part in model.modules())


def test_special_tokens_that_are_the_answer_count():
    tok, options = tokenizer(), options_for("T5", {"sequence_bias": [[[3], 9.0], [[3, 1], 30.0]], "num_beams": 1})
    tok.add_special_tokens({"additional_special_tokens": ["<a>", "<b>"]})
    cases = verify(tiny("T5"), ["cd"] * 2, ["<a>", "<b>"], options, tokenizer=tok)
    assert [(case.verdict, case.output) for case in cases] == [("correct", "<a>"), ("scoring", "<a>")]


def test_a_causal_models_outputs_may_hold_their_padded_prompts():
    model, options = tiny("GPT-2"), options_for("GPT-2", {"pad_token_id": 1})
    prompts = {
        "input_ids": torch.tensor([[1, 1, 7], [8, 9, 10]]),
        "attention_mask": torch.tensor([[0, 0, 1], [1, 1, 1]]),
    }
    outputs, references = (
        model.generate(**prompts, **options, return_dict_in_generate=True),
        [list(np.array([7, 8]))] * 2,
    )
    given, decoded = (verify(model, prompts, references, options, outputs=item) for item in (outputs, None))
    assert [case.output for case in given] == [case.output for case in decoded]


def test_exact_search_refuses_a_reward_that_it_might_not_meet():
    with pytest.raises(ValueError, match="never above 0, which SequenceBias"):
        verify(tiny("T5"), [[7]], [[9] * 8], options_for("T5", {"sequence_bias": [[[7, 8, 9, 1], 40.0]]}), exact=True)


@pytest.mark.parametrize("audio", ["a.wav", np.zeros((2, 99)), np.zeros(99, np.int16), {"array": np.zeros(9)}])
def test_audio_in_another_form(audio):
    with pytest.raises(ValueError, match="mono audio as floats"):
        verify(tiny("Whisper"), [audio], [[7]], {})


def test_half_precision():
    cases = verify(tiny("T5").bfloat16(), inputs_for("T5"), [[7, 8]] * 7, options_for("T5"))
    expected = verify(tiny("T5"), inputs_for("T5"), [[7, 8]] * 7, options_for("T5"))
    assert [case.reference_score for case in cases] == pytest.approx(
        [case.reference_score for case in expected], abs=0.05
    )


def test_a_processor_with_a_memory_fails_the_check_of_the_first_batch():
    calls = itertools.count()
    with pytest.raises(ValueError, match="scoring that output again gives"):
        verify(
            tiny("T5"),
            [[7]],
            [[9]],
            options_for("T5", {"logits_processor": [lambda ids, scores: scores - next(calls)]}),
        )


@pytest.mark.parametrize(
    ("inputs", "references", "options", "message"),
    [
        ([[7], [8]], [[9]], {}, "has 1 items, but there are 2 inputs"),
        ([[7], [8]], [[9], []], {}, "reference of input 1 is empty"),
        ([[7]], [[1, 0, -100]], {}, "reference of input 0 is empty"),
        (["ab"], [[9]], {}, "Give `tokenizer=`"),
        ([[7]], ["ab"], {}, "Give `tokenizer=`"),
        ([[7]], [[99]], {}, "the token 99"),
        ([[7]], [[9]], {"do_sample": True}, "Sampling"),
        ([[7]], [[9]], {"stop_strings": ["a"]}, "eos_token_id"),
        ([], [], {}, "`inputs` is empty"),
    ],
)
def test_bad_input(inputs, references, options, message):
    with pytest.raises(ValueError, match=message):
        verify(tiny("T5"), inputs, references, options)


@pytest.mark.parametrize("beams", [1, 2])
def test_a_nan_score_sampling_by_default_and_a_missing_extra(beams, monkeypatch):
    model = tiny("GPT-2")
    model.generation_config.do_sample = True
    with pytest.raises(ValueError, match="do_sample=False"):
        verify(model, [[7]], [[9]], {})
    model.lm_head.weight.data[3] = torch.nan
    with pytest.raises(ValueError, match="A score is NaN"):
        verify(model, [[7]], [[9]], {"do_sample": False, "num_beams": beams})
    monkeypatch.setitem(sys.modules, "yearning.search.hf.system", None)
    with pytest.raises(ImportError, match=r"yearning\[hf\]"):
        verify(model, [[7]], [[9]], {})
