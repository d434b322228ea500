"""Choosing a reader for each kind of split."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from yearning._runtime.data.split import Role
from yearning._runtime.reading import steps
from yearning._runtime.reading.memory import Forgetful
from yearning._runtime.reading.predict_reader import Predict, PredictReader
from yearning._runtime.reading.probe import Probe
from yearning._runtime.reading.reader import Reader, needs_predict
from yearning._runtime.reading.recognition import MaskedError, UnreadableError
from yearning._runtime.reading.step_reader import StepReader
from yearning.analysis.tasks import TaskName

_FORGETS = (
    "The module carries a state from batch to batch, but each batch is measured from a blank one, so the errors may be "
    "too high. To accept that, or to warm the state up, give `predict=`."
)


def choose_readers(
    probes: Sequence[Probe], predict: Predict | None, task: TaskName | None, ignore_index: int | None
) -> tuple[dict[Role, Reader], str | None]:
    """Dev's reader serves every split whose own step would feed the model the same.

    Also returns why no verdict may rest on what they read, if there is a reason.
    """
    by_role = {probe.role: probe for probe in reversed(probes)}
    dev = by_role.pop("dev", probes[0])
    if predict is not None:
        return dict.fromkeys(("dev", *by_role), PredictReader(dev, predict, task, ignore_index)), None
    with _asking_for_predict(dev):
        for_dev = steps.step_for_dev(dev, ignore_index)
        readers: dict[Role, Reader] = {"dev": StepReader(dev, for_dev, task, ignore_index)}
    objection = _FORGETS if isinstance(for_dev.step, Forgetful) else None
    for role, probe in by_role.items():
        with _asking_for_predict(probe):
            own = steps.own_step(probe, for_dev, ignore_index)
            objection = objection or steps.objection_to_skipping_training(probe, own or for_dev, for_dev)
            readers[role] = StepReader(probe, own, task, ignore_index) if own else readers["dev"]
            if own and readers[role].task.error_name != readers["dev"].task.error_name:
                raise UnreadableError(f"{own.name} and {for_dev.name} differ in both their input and their loss")
    return readers, objection


@contextmanager
def _asking_for_predict(probe: Probe) -> Iterator[None]:
    try:
        yield
    except UnreadableError as reason:
        error = needs_predict(str(reason), probe.first().data, is_masked=isinstance(reason, MaskedError))
        raise error from reason.__cause__
