"""Every way of saying which source an example is from gives it the right weight, however it is loaded."""

import copy
import json
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import TensorBoardLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn import functional as F
from torch.utils.data import (
    BatchSampler,
    ConcatDataset,
    DataLoader,
    Subset,
    TensorDataset,
    WeightedRandomSampler,
    default_collate,
)
from torchmetrics.classification import MulticlassAUROC

import yearning as yn
from tests.contract.scenarios import SCENARIOS, Scenario
from tests.support import (
    DEV,
    Classifier,
    Echo,
    Examples,
    Stream,
    blobs,
    error_rate,
    loader,
    planted,
    trainer,
    with_loss,
)
from tests.weighting.cases import BALANCED, DATA, SIZES, Net, by_example, plain, plain_by_hand, trained

SOURCES = np.repeat([0, 1], SIZES)
FLAT = TensorDataset(*default_collate(list(DATA)))
RANDOM = torch.rand(len(DATA), generator=torch.Generator().manual_seed(0))


def assert_trains_with(weights, callback, *others, **options):
    expected = trained(partial(Net, plain_by_hand, weights), *copy.deepcopy(others), **options)
    assert torch.allclose(trained(partial(Net, plain), *others, callback, **options), expected, atol=1e-5)


def sorting(examples):
    return default_collate(sorted(examples, key=lambda example: example[0][0]))


@pytest.mark.parametrize(
    ("weights", "options", "expected"),
    [
        ("balanced", {"sources": SOURCES}, BALANCED),
        ("balanced", {"sources": 3}, BALANCED),
        ("balanced", {"sources": lambda batch: batch[3], "counts": {0: 21, 1: 60}}, BALANCED),
        ([1, 0], {"sources": torch.tensor(SOURCES)}, by_example(1, 0)),
        ({"web": 0.2, "app": 1}, {"sources": np.array(["app", "web"])[SOURCES].tolist()}, by_example(1, 0.2)),
        (1 / pd.Series(SOURCES).value_counts(), {"sources": SOURCES}, BALANCED),
        (pd.Series(RANDOM, range(81)[::-1]), {}, RANDOM / RANDOM.mean()),
        (RANDOM, {}, RANDOM / RANDOM.mean()),
        (RANDOM.tolist(), {"sources": 3}, RANDOM / RANDOM.mean()),
    ],
)
def test_ways_to_give_weights(weights, options, expected):
    assert_trains_with(expected, yn.LossWeighting(weights, **options), data=lambda: loader(FLAT, shuffle=True))


class Pairs:
    """A batch sampler that refills one list."""

    def __len__(self):
        return 40

    def __iter__(self):
        batch = [0, 0]
        for batch[:] in torch.randperm(81)[:80].view(-1, 2).tolist():
            yield batch


@pytest.mark.parametrize(
    ("options", "fit"),
    [
        ({"shuffle": True, "num_workers": 2}, {"limit_train_batches": 3}),
        ({"shuffle": True, "num_workers": 1, "persistent_workers": True}, {"limit_train_batches": 4}),
        ({"shuffle": True, "drop_last": True}, {"reload_dataloaders_every_n_epochs": 1}),
        ({"shuffle": True, "batch_size": 1}, {"max_epochs": 1}),
        ({"batch_size": 1, "batch_sampler": Pairs()}, {}),
        ({"shuffle": True, "collate_fn": lambda examples: default_collate(examples)}, {}),
    ],
    ids=["workers", "persistent", "reloaded", "single", "batch sampler", "collate"],
)
def test_ways_to_load(options, fit):
    assert_trains_with(BALANCED, yn.LossWeighting(), data=lambda: loader(DATA, **options), **{"max_epochs": 3} | fit)


def test_a_callback_that_draws_from_the_loader_does_not_shift_the_weights():
    def peek(fitter, *_):
        fitter.strategy.batch_to_device(next(iter(fitter.train_dataloader)))
        assert fitter.train_dataloader.dataset is DATA

    assert_trains_with(
        BALANCED, yn.LossWeighting(), LambdaCallback(on_train_batch_start=peek, on_train_epoch_start=peek)
    )


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (lambda: loader(Stream(DATA)), "a stream"),
        (lambda: loader(DATA, collate_fn=sorting), "sorts, mixes or drops"),
        (lambda: loader(DATA, in_order=False), "in_order"),
        (lambda: Stream(list(loader(DATA))), "a Stream"),
    ],
)
def test_batches_without_known_indices_need_a_field(data, reason):
    with pytest.raises(ValueError, match=f"{reason}.*sources="):
        trained(partial(Net, plain), yn.LossWeighting(sources=SOURCES), data=data)
    assert_trains_with(BALANCED, yn.LossWeighting(sources=3), data=data)


@pytest.mark.parametrize("options", [{}, {"sources": SOURCES}, {"sources": SOURCES[10:]}, {"sources": 3}])
def test_the_mean_is_one_over_the_part_that_is_trained_on(options):
    expected = by_example(1 / 11, 1 / 60)
    data = partial(loader, Subset(DATA, range(10, 81)))
    assert_trains_with(expected / expected[10:].mean(), yn.LossWeighting(**options), data=data)


def test_a_dataset_that_could_be_read_in_two_ways_is_refused():
    with pytest.raises(ValueError, match="reorders another"):
        trained(
            partial(Net, plain), yn.LossWeighting(sources=SOURCES), data=partial(loader, Subset(FLAT, range(81)[::-1]))
        )
    added = partial(loader, DATA.datasets[0] + Subset(DATA, range(21, 40)) + Subset(DATA, range(40, 81)))
    with pytest.raises(ValueError, match="2 sources or 3"):
        trained(partial(Net, plain), yn.LossWeighting(), data=added)
    assert_trains_with(by_example(1, 0.5), yn.LossWeighting([1, 0.5, 0.5]), data=added)
    assert_trains_with(BALANCED, yn.LossWeighting(sources=["app", "web", "web"]), data=added)


def test_mixing_outside_the_step_is_refused():
    def mixing(examples):
        x, *rest = default_collate(examples)
        return (x + x.roll(1, 0)) / 2, *rest

    with pytest.raises(ValueError, match="collate function mixes examples"):
        trained(partial(Net, plain), yn.LossWeighting(), data=partial(loader, DATA, collate_fn=mixing))
    hook = LambdaCallback(on_train_batch_start=lambda _, __, batch, ___: batch[0].copy_(batch[0].flip(0)))
    with pytest.raises(ValueError, match="`on_train_batch_start` changes the batch"):
        trained(partial(Net, plain), yn.LossWeighting(), hook)


def test_a_rare_example_that_fails_to_load_is_passed_over():
    class Corrupt(Examples):
        is_broken = False

        def __getitem__(self, index):
            return None if self.is_broken and index == 30 else DATA[index]

    def data():
        return loader(Corrupt(DATA), collate_fn=lambda examples: default_collate(list(filter(None, examples))))

    breaking = LambdaCallback(
        on_train_epoch_start=lambda fitter, _: setattr(fitter.train_dataloader.dataset, "is_broken", True)
    )
    assert_trains_with(BALANCED, yn.LossWeighting(sources=SOURCES), breaking, data=data)


def test_a_look_at_persistent_workers_batches_keeps_the_weights_in_step():
    peek = LambdaCallback(on_train_start=lambda fitter, _: next(iter(fitter.train_dataloader)))
    data = partial(loader, DATA, shuffle=True, num_workers=1, persistent_workers=True)
    assert_trains_with(BALANCED, yn.LossWeighting(), peek, data=data)


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 1, "batch_sampler": BatchSampler(WeightedRandomSampler(BALANCED, 81), 16, False)},
        {"sampler": [*range(21), *range(21), *range(18), *range(21, 81)]},
    ],
)
def test_other_samplers_that_balance(options):
    assert_trains_with(torch.ones(81), yn.LossWeighting(), data=partial(loader, DATA, **options))


def test_a_sampler_that_balances_already_is_not_corrected_twice():
    def data():
        return loader(DATA, sampler=WeightedRandomSampler(BALANCED, 81))

    assert_trains_with(torch.ones(81), yn.LossWeighting(), data=data)


@pytest.mark.filterwarnings("ignore:You're resuming from a checkpoint that ended")
def test_a_schedule_resumes_within_an_epoch():
    def resumed(module, *callbacks):
        torch.manual_seed(0)
        trainer(*callbacks, max_epochs=4).fit(module, loader(DATA, shuffle=True), ckpt_path="saved.ckpt")
        return torch.cat([parameter.flatten() for parameter in module.parameters()])

    saver = ModelCheckpoint(".", "saved", every_n_train_steps=8)
    trained(partial(Net, plain), yn.LossWeighting(lambda epoch: [1, 0.5**epoch]), saver, enable_checkpointing=True)
    torch.load("saved.ckpt", weights_only=True)
    expected = resumed(Net(plain_by_hand, lambda epoch: by_example(1, 0.5**epoch)))
    assert torch.allclose(resumed(Net(plain), yn.LossWeighting(lambda epoch: [1, 0.5**epoch])), expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*(no `validation_step`|nested tensors)")
@pytest.mark.parametrize("name", [name for name in SCENARIOS if name != "manual optimization"])
def test_equal_weights_leave_every_kind_of_fit_as_it_is(name):
    callback = yn.LossWeighting([2, 2, 2], sources=1 if "iterable" in name else np.arange(150) % 3)
    assert SCENARIOS[name].fit(callback)[1] == SCENARIOS[name].fit()[1]
    assert all(source.error for source in callback.result.sources.values())


def test_the_methods_numbers_are_logged_and_saved():
    target, extra, logger = planted(50, 0, 0.1), planted(2_000, 1, 0.3), TensorBoardLogger(".")
    callback = yn.LossWeighting(train_examples="all")
    trainer(callback, logger=logger, max_epochs=1).fit(Echo(), loader(ConcatDataset([target, extra]), batch_size=500))
    first, second = callback.result.sources.values()
    assert second.weight / first.weight == pytest.approx(1 / 40)
    events = EventAccumulator(logger.log_dir).Reload()
    expected = {"source/0/error": 0.1, "source/1/error": 0.3, "source/0/share": 0.5, "source/1/share": 0.5}
    expected["effective_sample_size"] = 100**2 / (50 + 2_000 / 40**2)
    assert {tag: events.Scalars(f"yearning/{tag}")[-1].value for tag in expected} == pytest.approx(expected)
    stored = json.loads((callback.run_dir / "weighting.json").read_text())["result"]
    assert type(callback.result).from_dict(stored) == pickle.loads(pickle.dumps(callback)).result == callback.result


def test_a_module_that_cannot_be_read_is_weighted_all_the_same():
    callback = yn.LossWeighting(sources=1)
    Scenario(lambda: with_loss(lambda self, batch: self(batch[0]).square().mean())).fit(callback)
    assert [(source.share, source.error) for source in callback.result.sources.values()] == [
        (pytest.approx(1 / 3), None)
    ] * 3
    assert "predict=" in str(callback.result)


def decomposed(weights, data, sources=None, **options):
    diagnosis = yn.ErrorDecomposition(optimal_error=0.02, **options)
    fitter = trainer(diagnosis, yn.LossWeighting(weights, sources=sources), max_epochs=1)
    fitter.fit(Echo(), loader(data, batch_size=2_000), loader(planted(1_000, 9, 0.02), batch_size=500))
    return diagnosis.result


MIXED = ConcatDataset([planted(500, 0, 0.02), planted(20_000, 1, 0.5)])


def test_examples_that_are_weighted_away_count_as_neither_bias_nor_variance():
    train, train_dev = yn.hold_out(MIXED, 0.3)
    assert decomposed([1, 1], train, train_dev=train_dev).avoidable_bias.low > 0.4
    for weights, sources in (([1, 0], None), (np.arange(20_500) < 500, None), ([0, 1], np.arange(20_500) < 500)):
        result = decomposed(weights, train, sources, train_dev=train_dev)
        on_target = [np.mean(np.array(part.indices)[np.array(part.indices) < 500] < 10) for part in (train, train_dev)]
        assert [result.train.value, result.train_dev.value] == pytest.approx(on_target)
        assert max(result.avoidable_bias.low, result.variance.low) < 0
        assert sorted(source.error.value for source in result.sources.values()) == pytest.approx([0.02, 0.5], abs=0.03)
    assert yn.results.Decomposition.from_dict(json.loads(json.dumps(result.to_dict()))) == result


def test_train_error_is_each_sources_by_its_share():
    result = decomposed("balanced", MIXED)
    first, second = (source.error.value for source in result.sources.values())
    assert (first, result.train.value) == pytest.approx((0.02, (first + second) / 2))
    assert result.train.low < 0.26 < result.train.high


def test_what_cannot_be_weighted_gives_no_figure():
    result = decomposed("balanced", MIXED, train_dev=planted(500, 5, 0.5))
    assert (result.train_dev, result.variance) == (None, None)
    assert "train-dev that was given is left out" in result.notes[-1]
    assert decomposed("balanced", MIXED, error=MulticlassAUROC(2)).verdict == "withheld"
    assert decomposed("balanced", MIXED, train=planted(500, 5, 0.5)).verdict == "withheld"


def test_a_train_dev_of_its_own_parts_is_matched_by_where_they_came_from():
    (target, held_target), (extra, held_extra) = (yn.hold_out(part, 0.3) for part in MIXED.datasets)
    result = decomposed([1, 0], ConcatDataset([target, extra]), train_dev=ConcatDataset([held_extra, held_target]))
    assert result.train_dev.value == pytest.approx(np.mean(np.array(held_target.indices) < 10))
    strangers = ConcatDataset([planted(500, 7, 0.5), planted(500, 8, 0.02)])
    assert decomposed([1, 0], MIXED, train_dev=strangers).train_dev is None


def test_validating_alone_needs_to_know_the_weights():
    def validated(weights):
        diagnosis = yn.ErrorDecomposition(train=MIXED)
        trainer(yn.LossWeighting(weights), diagnosis).validate(Echo(), loader(planted(99, 9, 0.1)), verbose=False)
        return diagnosis.result

    assert validated([1, 0]).train.value == pytest.approx(0.02)
    assert validated(lambda epoch: [1, 0.5**epoch]).verdict == "withheld"


def test_refits_inherit_the_weights():
    wrong = TensorDataset(blobs(300, 5)[:][0], (blobs(300, 5)[:][1] + 1) % 3)
    data, curve = ConcatDataset([blobs(200, 6), wrong]), yn.LearningCurve(sizes=[250], workers=1)
    trainer(curve, yn.LossWeighting([1, 0]), max_epochs=6).fit(
        module := Classifier(), loader(data, shuffle=True), loader(DEV)
    )
    assert all(error.value < 0.35 for error in (*curve.result.train, *curve.result.dev))
    assert curve.result.train[-1].value == pytest.approx(error_rate(module, data.datasets[0]))


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        ([1, -1], {}, r"`weights\[1\]` is -1"),
        ({"0": 1, "1": np.nan}, {}, r"`weights\['1'\]` is nan"),
        ([0, 0], {}, "no weight above zero"),
        ([1, 2, 3], {}, r"3 values.*2 sources \(0, 1\).*81 examples"),
        ({0: 1, 1: 1, "web": 1}, {}, "the source 'web', but the sources are 0, 1"),
        ({0: 1}, {}, "no weight for the source '1'"),
        ("equal", {}, "'balanced'"),
        ([1, 2], {"sources": np.array(["b", "a"])[SOURCES]}, "dict by name"),
        ("balanced", {"sources": np.zeros(81)}, "only one source"),
        ("balanced", {"sources": SOURCES[1:]}, "80 values for 81 examples"),
        ("balanced", {"sources": RANDOM}, "whole numbers or names"),
        ("balanced", {"sources": "source"}, "can't be read from a batch"),
        ("balanced", {"sources": 3, "counts": {1: 5, 2: 5}}, "the source '0', but the sources are 1, 2"),
        (lambda epoch: [1, 0.5 - epoch], {}, r"`weights\(1\)\[1\]` is -0.5"),
    ],
)
def test_bad_input_is_named_before_training(weights, options, message):
    updating = LambdaCallback(on_before_optimizer_step=lambda *_: pytest.fail("it trained"))
    with pytest.raises(ValueError, match=message):
        trained(partial(Net, plain), yn.LossWeighting(weights, **options), updating, data=partial(loader, DATA))


def test_several_loaders_or_weightings_are_refused():
    with pytest.raises(ValueError, match="one training loader, but there are 2"):
        trained(partial(Net, plain), yn.LossWeighting(), data=lambda: [DataLoader(part) for part in DATA.datasets])
    with pytest.raises(ValueError, match="two LossWeighting"):
        trained(partial(Net, plain), yn.LossWeighting(), yn.LossWeighting())


def test_the_decomposition_reads_the_explicit_form():
    module = with_loss(
        lambda self, batch: yn.weighted_mean(self, F.cross_entropy(self(batch[0]), batch[1], reduction="none"))
    )
    trainer(yn.LossWeighting(sources=1), diagnosis := yn.ErrorDecomposition()).fit(
        module, loader(blobs(99, 0)), loader(DEV)
    )
    assert diagnosis.result.dev.value == pytest.approx(error_rate(module, DEV))
