"""The runner: workers of every kind, failures, and resuming."""

import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from torch import nn
from torch.utils.data import Dataset, TensorDataset

import yearning as yn
from tests.curves.spies import FITS, Spy, draw, watch
from tests.support import DEV, QUIET, TRAIN, Classifier, Examples, loader, trainer
from yearning.sweeps import shipping


class Failing(Classifier):
    """The fit on 64 examples raises, or its process dies."""

    dies = False

    def on_train_epoch_end(self):
        if self.trainer.num_training_batches == 4:
            if self.dies:
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError("the disk is full")


@pytest.mark.parametrize("backend", ["fork", "spawn"])
def test_points_do_not_depend_on_the_workers(backend):
    class Local(Classifier):  # no worker can import this
        def on_train_end(self):
            if os.getpid() != parent:
                Path(f"{os.getpid()}.worker").touch()

    parent, before = os.getpid(), set(psutil.Process().children())
    train = loader(Examples(TRAIN), shuffle=True, num_workers=1)
    assert draw(Local, train, repeats=2, workers=2, backend=backend) == draw(Local, train, repeats=2)
    assert not any(psutil.pid_exists(int(path.stem)) for path in Path().glob("*.worker"))
    assert len(list(Path().glob("*.worker"))) == 2
    left = [" ".join(child.cmdline()) for child in set(psutil.Process().children()) - before]
    assert not [command for command in left if "tracker" not in command and "forkserver" not in command]


def test_forked_workers_with_several_threads_after_the_parent_has_used_its_own():
    torch.set_num_threads(2)
    try:
        torch.ones(2_000, 2_000).exp()
        wide = Classifier(nn.Sequential(nn.Linear(6, 8_000), nn.Tanh(), nn.Linear(8_000, 3)))
        assert draw(wide, workers=2, threads=2) == draw(wide, threads=2)
    finally:
        torch.set_num_threads(1)


def test_forked_workers_do_not_share_their_place_in_a_datasets_file():
    class Seeking(Dataset):
        def __init__(self, file):
            self.file = file

        def __len__(self):
            return len(TRAIN)

        def __getitem__(self, index):
            self.file.seek(24 * index)
            os.sched_yield()
            return torch.frombuffer(bytearray(self.file.read(24)), dtype=torch.float32), TRAIN[index][1]

    TRAIN[:][0].numpy().tofile("rows")
    with Path("rows").open("rb", buffering=0) as file:
        assert draw(train=Seeking(file), repeats=4, workers=2).dev_errors == draw(repeats=4).dev_errors


def test_the_longest_fit_goes_first():
    FITS.clear()
    draw(Spy, sizes=[16, 128, 64])
    assert [len(set(fit.rows)) for fit in FITS] == [128, 64, 16]


@pytest.mark.parametrize(
    ("workers", "dies", "reason"),
    [(1, False, "OSError: the disk is full"), (2, False, "OSError: the disk is full"), (2, True, "lower `workers`")],
)
def test_a_failed_fit_is_reported_the_others_are_kept_and_it_is_tried_again(workers, dies, reason, monkeypatch):
    monkeypatch.setattr(Failing, "dies", dies)
    curve = draw(Failing, sizes=[16, 32, 64, 128], workers=workers)
    assert [run.has_errors for run in curve.runs] == [True, True, False, True]
    assert any(note.startswith("Left out: 1 of 4 fits, on 64") and reason in note for note in curve.notes)
    assert curve.forecast(256).value > 0
    assert reason in (curve.run_dir / "learning_curve.fits/size-64.repeat-0.failure.txt").read_text()
    assert not (curve.run_dir / "learning_curve.fits/size-64.repeat-0.json").exists()


def test_a_failure_in_cleaning_up_does_not_hide_the_first():
    class Untidy(Failing):
        def on_train_epoch_end(self):
            try:
                super().on_train_epoch_end()
            except OSError:
                return 1 / 0

    assert draw(Untidy).runs[1].failure == "OSError: the disk is full; then ZeroDivisionError: division by zero"


def test_resuming_runs_only_what_is_missing_and_nothing_is_reused_unasked():
    def sizes_fitted(**options):
        FITS.clear()
        return draw(Spy, **options), sorted(len(set(fit.rows)) for fit in FITS)

    first, _ = sizes_fitted()
    (first.run_dir / "learning_curve.fits/size-64.repeat-0.json").unlink()
    assert sizes_fitted(resume_dir=first.run_dir) == (first, [64])
    assert sizes_fitted(resume_dir=str(first.run_dir / "learning_curve.fits")) == (first, [])
    assert sizes_fitted(resume_dir=first.run_dir, sizes=[32, 100], repeats=2, target_error=0.1)[1] == [32, 100, 100]
    assert sizes_fitted() == (first, [32, 64, 128])
    assert sizes_fitted(resume_dir="new") == (first, [32, 64, 128])
    assert yn.results.Curve.from_dict(json.loads(Path("new/learning_curve.json").read_text())["result"]) == first


class Tuned(Classifier):
    def __init__(self, rate=0.01, dropout=0.5, class_weight=1.0):
        super().__init__()
        self._rate, self.net[3].p = rate, dropout
        self.weigher = nn.CrossEntropyLoss(torch.tensor([class_weight, 1, 1]))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self._rate)


def edited(data, row):
    x, y = (tensor.clone() for tensor in data.tensors)
    x[row, 0] += 1
    return TensorDataset(x, y)


CHANGES = {
    "the training data changed": {"train": edited(TRAIN, 77)},
    "the dev data changed": {"dev": edited(DEV, 70)},
    "the Trainer's max_epochs was 2, and is now 3": {"fit": {"max_epochs": 3}},
    "the Trainer's precision": {"fit": {"precision": "bf16-mixed"}},
    "the callbacks changed": {"fit": {"callbacks": [LambdaCallback(on_train_end=lambda *_: None)]}},
    "the loader's batch_size was 16, and is now 8": {"train": loader(TRAIN, batch_size=8, shuffle=True)},
    "the loader's sampler": {"train": loader(TRAIN)},
    "the module's _rate was 0.01": {"factory": lambda: Tuned(rate=0.1)},
    "the initial weights changed, in weigher.weight": {"factory": lambda: Tuned(class_weight=9.0)},
    "the module's layers changed": {"factory": lambda: Tuned(dropout=0.1)},
    "the module's code changed": {"factory": type("Tuned", (Tuned,), {"forward": lambda self, x: self.net(-x)})},
    "`seed` was 0, and is now 1": {"seed": 1},
    "`budget` was 'epochs'": {"budget": "steps"},
    "`predict`": {"predict": lambda module, batch: (module(batch[0]), batch[1])},
}


@pytest.mark.parametrize(("message", "change"), CHANGES.items(), ids=CHANGES)
def test_a_folder_from_other_settings_or_data_is_refused_and_left_alone(message, change):
    draw(Tuned, sizes=[32], resume_dir="sweep")
    saved = {path: path.read_bytes() for path in Path("sweep").rglob("*.json")}
    with pytest.raises(ValueError, match=f"can't be reused: {message}"):
        draw(**{"factory": Tuned, "sizes": [32], "resume_dir": "sweep"} | change)
    assert {path: path.read_bytes() for path in Path("sweep").rglob("*.json")} == saved


STRENGTH = 1.0


class Noise:
    def __init__(self, spread):
        self.generator, self.spread = np.random.default_rng(), spread

    def __call__(self, x, y):
        return x + self.generator.normal() * self.spread, y


@pytest.mark.filterwarnings("ignore:yearning will withhold")
def test_augmented_data_and_global_numbers_are_compared_too(monkeypatch):
    class Scaled(Classifier):
        def loss(self, batch):
            return STRENGTH * super().loss(batch)

    def resume(spread, data=TRAIN):
        return draw(Scaled, Examples(data, Noise(spread)), sizes=[32], resume_dir="sweep")

    assert resume(0.1) == resume(0.1)
    for other in ([0.2], [0.1, TensorDataset(-TRAIN[:][0], TRAIN[:][1])]):
        with pytest.raises(ValueError, match="the training data changed"):
            resume(*other)
    monkeypatch.setitem(globals(), "STRENGTH", 2.0)
    with pytest.raises(ValueError, match="the module's code changed"):
        resume(0.1)


def test_a_classes_annotations_are_no_code_of_the_recipe():
    def annotated(**options):
        class Own(Classifier):
            width: int

        return draw(Own, **options)

    def plain(**options):
        class Own(Classifier):
            pass

        return draw(Own, **options)

    assert annotated(resume_dir="sweep") == plain(resume_dir="sweep")


def test_a_new_random_start_may_resume_but_other_pretrained_weights_may_not():
    draw(module := Classifier(), sizes=[32], resume_dir="sweep")
    assert all(draw(Classifier(), sizes=[32], resume_dir="sweep").runs[0].has_errors for _ in range(5))
    module.net[0].weight.data += 0.01 * torch.randn(16, 6)
    with pytest.raises(ValueError, match="the initial weights changed"):
        draw(module, sizes=[32], resume_dir="sweep")


def test_wrong_and_damaged_folders_are_named():
    fits = draw(sizes=[32], resume_dir="logs/version_0/yearning").run_dir / "learning_curve.fits"
    with pytest.raises(ValueError, match=r"Did you mean .*version_0.yearning\?"):
        draw(resume_dir="logs")
    with pytest.raises(ValueError, match="is a file"):
        draw(resume_dir=fits / "settings.json")
    (fits / "size-32.repeat-0.json").write_text('{"format_')
    with pytest.raises(ValueError, match=r"size-32.repeat-0.json can't be read.*delete it"):
        draw(resume_dir=fits)


class Interrupted(Spy):
    is_armed = True

    def on_train_epoch_end(self):
        if self.is_armed and self.trainer.num_training_batches == 2:
            signal.raise_signal(signal.SIGINT)


def test_ctrl_c_ends_the_callbacks_sweep_but_not_the_script_and_a_finished_fit_resumes_it(monkeypatch):
    handler = signal.getsignal(signal.SIGINT)
    stopped, _ = watch(Interrupted(), fit={"enable_checkpointing": True}, callbacks=[ModelCheckpoint(".", "main")])
    assert [run.has_errors for run in stopped.runs] == [False, True, True]
    assert signal.getsignal(signal.SIGINT) is handler
    with pytest.raises(KeyboardInterrupt):
        draw(Interrupted)

    monkeypatch.setattr(Interrupted, "is_armed", False)
    FITS.clear()
    callback = yn.LearningCurve(sizes=[32, 64], workers=1, resume_dir=stopped.run_dir)
    with pytest.warns(UserWarning, match="Be aware"):
        trainer(callback, num_sanity_val_steps=0).fit(
            Interrupted(), loader(TRAIN, shuffle=True), loader(DEV), ckpt_path="main.ckpt"
        )
    assert [len(set(fit.rows)) for fit in FITS] == [32]
    assert callback.result.runs[1:] == stopped.runs[1:]

    with pytest.raises(ValueError, match="max_epochs was 2"):
        watch(Interrupted(), fit={"max_epochs": 3}, resume_dir=stopped.run_dir)
    assert not FITS


def test_shipped_arrays_keep_their_views_and_are_mapped_from_one_file():
    whole, array = torch.arange(1_000.0).bfloat16(), np.arange(12).reshape(3, 4)
    array.tofile("rows")
    work = [whole, whole[10:20:2], array, np.memmap("rows", int, "r", shape=(3, 4)), nn.Linear(2, 2), torch.empty(0)]
    spans = shipping.Parcel.of(work).write(Path("work"))
    first, second = (shipping.open_file(Path("work"), spans) for _ in range(2))
    assert [first[1].tolist(), first[2].tolist(), first[3].tolist()] == [[10, 12, 14, 16, 18], *[array.tolist()] * 2]
    assert (torch.equal(first[4].weight, work[4].weight), first[4].weight.requires_grad) == (True, True)
    first[0][10] = -1
    assert (first[1][0], second[1][0]) == (-1, 10)
    assert len(spans[1:]) == 4  # the storage once, the array, a weight and a bias


@pytest.fixture
def local_ray(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # which makes a node listen on loopback alone
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    # Without a cluster config Ray asks the clouds' metadata servers where it is, even with its statistics off.
    monkeypatch.setenv("HOME", str(home := tmp_path_factory.mktemp("home")))
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    ray = pytest.importorskip("ray")

    options = {"include_dashboard": False, "object_store_memory": 2**28, "log_to_driver": False}
    context = ray.init("local", num_cpus=2, num_gpus=0, _node_ip_address="127.0.0.1", **options)
    yield context
    ray.shutdown()
    shutil.rmtree(context.address_info["session_dir"], ignore_errors=True)


def test_the_same_call_runs_on_ray(request):
    class Telling(Failing):
        def on_train_end(self):
            Path(folder, f"{psutil.Process().cmdline()[0].startswith('ray::')}.{os.getpid()}").touch()

    folder, arguments = Path.cwd(), (Telling, loader(Examples(TRAIN), shuffle=True, num_workers=1), loader(DEV))
    here = yn.learning_curve(*arguments, trainer=QUIET, sizes=[16, 32, 64, 128], workers=1)
    request.getfixturevalue("local_ray")
    sockets = [s for child in psutil.Process().children(recursive=True) for s in child.net_connections("tcp")]
    assert {s.laddr.ip.removeprefix("::ffff:") for s in sockets} <= {"127.0.0.1", "::1"}
    assert yn.learning_curve(*arguments, trainer=QUIET, sizes=[16, 32, 64, 128]) == here
    assert list(folder.glob("True.*"))
    with pytest.raises(ValueError, match="No node of the Ray cluster has"):
        yn.learning_curve(*arguments, trainer=QUIET, threads=3)
