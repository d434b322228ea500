"""Looking at Lightning's objects in ways that hold in the `pytorch_lightning` namespace too."""

from typing import Any


def is_kind(instance: object, *class_names: str) -> bool:
    return any(kind.__name__ in class_names for kind in type(instance).__mro__)


def namespace_of(instance: object) -> str:
    is_old = any(kind.__module__.startswith("pytorch_lightning.") for kind in type(instance).__mro__)
    return "pytorch_lightning" if is_old else "lightning.pytorch"


def overrides(instance: object, method: str) -> bool:
    """Whether the user has replaced one of Lightning's default hooks."""
    if getattr(instance, method, None) is None:
        return False
    home = getattr(getattr(instance, method), "__module__", None) or ""
    return not home.startswith(("lightning.pytorch.core.", "pytorch_lightning.core."))


def hook_owners(trainer: Any) -> list[Any]:
    """The DataModule, if there is one, and the module."""
    return [owner for owner in (trainer.datamodule, trainer.lightning_module) if owner is not None]


def tokenizer_of(trainer: Any) -> Any:
    """The module's, or else the DataModule's. It may be made in `setup`, so look late."""
    found = (getattr(owner, "tokenizer", None) for owner in reversed(hook_owners(trainer)))
    return next((item for item in found if item is not None), None)


def callbacks_of(trainer: Any) -> list[Any]:
    return list(trainer.callbacks)
