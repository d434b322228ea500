"""`OptimizationVerification` on sequence models. `tests/contract` has what it shares with the other callbacks."""

import lightning as L
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import TensorBoardLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html
from torch.utils.data import DataLoader
from transformers import DataCollatorForSeq2Seq

import yearning as yn
from tests.contract.scenarios import SCHEDULES, Scenario
from tests.contract.subjects import SUBJECTS, as_one_token, labels_as_sequences
from tests.search.models import tiny, tokenizer
from tests.support import DEV, Classifier, error_rate, loader, trainer

TEXTS = ["".join("cdefg"[(number * step) % 5] for step in range(1, 2 + number % 4)) for number in range(3, 23)]
OPTIONS = {"num_beams": 2, "max_new_tokens": 6}
ERROR = "yearning/verification/error"


class FineTune(L.LightningModule):
    def __init__(self, kind="T5"):
        super().__init__()
        self.model, self.tokenizer = tiny(kind).train(), tokenizer()

    def training_step(self, batch, batch_idx):
        return self.model(**batch).loss

    validation_step = training_step

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.02)


def copying(kind="T5"):
    tok = tokenizer()
    rows = [tok(text, text_target=text, return_token_type_ids=False) for text in TEXTS]
    if kind == "GPT-2":
        rows = [{"input_ids": row.input_ids * 2, "labels": [-100] * len(row.input_ids) + row.input_ids} for row in rows]
    return DataLoader(rows, 6, collate_fn=DataCollatorForSeq2Seq(tok))


def verdicts(result):
    return [(case.id, case.title, case.output, case.reference, round(case.output_score, 3)) for case in result.cases]


@pytest.mark.parametrize("kind", ["T5", "GPT-2"])
def test_a_fine_tune_needs_no_glue_and_trains_as_without_it(kind):
    def fit(*callbacks):
        trainer(*callbacks, max_epochs=5).fit(module := FineTune(kind), copying(kind), copying(kind))
        return module

    module = fit(callback := yn.OptimizationVerification(generate=OPTIONS, every_n_epochs=2, widths=[4]))
    assert all(map(torch.equal, module.parameters(), fit().parameters(), strict=True))
    assert [(result.epoch, len(result.widths)) for result in callback.history] == [(1, 0), (3, 0), (4, 2)]
    references = [module.tokenizer(text).input_ids for text in TEXTS]
    expected = yn.verify_search(module.model, TEXTS, references, tokenizer=module.tokenizer, generate=OPTIONS)
    assert verdicts(callback.result) == verdicts(expected)


def test_validating_a_fixed_sample_saves_each_mistake():
    callback, logger = yn.OptimizationVerification(generate=OPTIONS, dev_examples=8), TensorBoardLogger(".")
    fitter = trainer(callback, logger=logger)
    fitter.validate(FineTune(), copying(), verbose=False)
    first = callback.result
    fitter.validate(FineTune(), copying(), verbose=False)
    assert first == callback.result
    assert [case.reference for case in first.cases] == [TEXTS[case.id] for case in first.cases]
    saved = pd.read_parquet(callback.run_dir / "verification.validate.mistakes.parquet")
    assert saved.id.tolist() == [case.id for case in first.mistakes]
    assert len(saved) == 8
    assert (saved.reference_token_scores.map(sum) / saved.reference_tokens.map(len)).tolist() == pytest.approx(
        saved.reference_score.tolist()
    )
    assert EventAccumulator(logger.log_dir).Reload().Scalars(ERROR)[0].value == 1


def test_text_stays_text_in_the_table():
    nasty = "<img src=x> *bold* | `code`\n\n# [link](y)"
    model = yn.search.Custom(decode=lambda inputs: inputs, score=lambda inputs, texts: [-len(text) for text in texts])
    callback, logger = yn.OptimizationVerification(model=lambda _: model), TensorBoardLogger(".")
    module = type("Idle", (Classifier,), {"validation_step": lambda *_: None})()
    trainer(callback, logger=logger).validate(module, DataLoader([(nasty, "b")]), verbose=False)
    (event,) = EventAccumulator(logger.log_dir).Reload().Tensors("yearning/verification/mistakes/text_summary")
    page = markdown_to_safe_html(event.tensor_proto.string_val[0])
    assert page.count("<tr>") == 4
    assert not any(tag in page for tag in ("<img", "<em", "<code", "<h1", "<a "))


@pytest.mark.parametrize("schedule", SCHEDULES.values(), ids=SCHEDULES)
def test_monitors_see_the_value_for_the_weights_they_save(schedule):
    saver = ModelCheckpoint(".", monitor=ERROR, save_top_k=-1)
    callbacks = EarlyStopping(ERROR, patience=99), saver, SUBJECTS["OptimizationVerification"].make()
    Scenario().fit(*callbacks, enable_checkpointing=True, **schedule)
    assert saver.best_k_models
    for path, score in saver.best_k_models.items():
        assert score.item() == pytest.approx(error_rate(Classifier.load_from_checkpoint(path), DEV))


def test_a_monitor_that_would_lose_patience_between_verifications_is_refused():
    with pytest.raises(ValueError, match="`patience` to 4"):
        trainer(yn.OptimizationVerification(generate=OPTIONS, every_n_epochs=4), EarlyStopping(ERROR)).fit(
            FineTune(), copying(), copying()
        )


def test_the_answer_of_a_conversation_is_its_last_turn():
    turns = {"input_ids": torch.tensor([6, 9, 10, 11, 12, 1]), "labels": torch.tensor([-100, 9, -100, -100, 12, 1])}
    trainer(callback := yn.OptimizationVerification(generate=OPTIONS)).validate(
        FineTune("GPT-2"), DataLoader([turns]), verbose=False
    )
    assert (callback.result.cases[0].input, callback.result.cases[0].reference) == ("acde", "f")


def test_a_late_failure_costs_one_verification_and_no_training():
    def fragile(module):
        if module.current_epoch == 1:
            raise MemoryError("no room")
        return as_one_token(module)

    callback = yn.OptimizationVerification(model=fragile, pairs=labels_as_sequences, generate={"max_new_tokens": 1})
    with pytest.warns(UserWarning, match="skipped an evaluation.*no room"):
        _, observed = Scenario().fit(callback, EarlyStopping(ERROR))
    assert observed == Scenario().fit()[1]
    assert [result.epoch for result in callback.history] == [0, 2]


def test_bad_input_is_refused_before_training():
    def refused(message, module, data, **options):
        fitter = trainer(yn.OptimizationVerification(**options))
        with pytest.raises(ValueError, match=message):
            fitter.fit(module, data, data)
        assert fitter.global_step == 0

    refused("no Hugging Face model.*search_model", Classifier(), loader(DEV))
    refused("Sampling", FineTune(), copying(), generate={"do_sample": True})
    refused(
        "has no prompt",
        FineTune("GPT-2"),
        DataLoader([{"input_ids": torch.tensor([7, 8]), "labels": torch.tensor([7, 8])}]),
    )
    refused(
        "reference of input 19 is empty",
        FineTune(),
        DataLoader(
            [*copying().dataset[:19], {"input_ids": [7], "attention_mask": [1], "labels": [1]}],
            6,
            collate_fn=copying().collate_fn,
        ),
    )
