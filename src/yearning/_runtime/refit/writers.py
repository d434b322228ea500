"""Finding hooks that write files. In a refit they would replace the user's with those of a model trained on less."""

import ast
import dis
import inspect
import textwrap
from collections.abc import Iterable
from typing import Any

from lightning.pytorch import LightningModule

from yearning._runtime.refit.code import codes_of, own_methods, reached

_WRITERS = {
    *("save_pretrained", "save_file", "save_model", "to_onnx", "to_torchscript", "savez", "savez_compressed"),
    *("savetxt", "savefig", "save_image", "imwrite", "to_csv", "to_parquet", "write_text", "write_bytes", "dump"),
}
_SAVING_LIBRARIES = {"torch", "np", "numpy"}
_WRITING_MODES = {"w", "wb", "wt", "w+", "a", "ab", "at", "a+"}
_OWN_FOLDERS = {"log_dir", "default_root_dir"}  # a refit has its own
_IN_MEMORY = {"BytesIO", "StringIO", "tempfile"}
_HOOKS = ("on_", "training_step", "validation_step", "setup", "teardown", "optimizer_step")
_HOOKS_OUTSIDE_A_FIT = ("on_test", "on_predict", "on_save_checkpoint", "on_load_checkpoint")


def hooks_of_a_fit(owner: object) -> list[str]:
    return [
        name for name in own_methods(owner) if name.startswith(_HOOKS) and not name.startswith(_HOOKS_OUTSIDE_A_FIT)
    ]


def refuse_writers(module: LightningModule, callbacks: Iterable[Any]) -> None:
    for owner in (module, *callbacks):
        for name, function in reached(owner, hooks_of_a_fit(owner), _unguarded):
            if call := _writing_call(_unguarded(function)):
                way_out = "" if owner is module else ", or leave it out of the refits with `callbacks=[...]`"
                raise ValueError(
                    f"{type(owner).__name__}.{name} uses `{call}`, so the smaller fits would overwrite the main fit's "
                    f"files. Put that under `if trainer.is_global_zero:`, which is false for them{way_out}."
                )


def _writing_call(words: set[str]) -> str | None:
    if words & _IN_MEMORY or (words & _OWN_FOLDERS and words & {"trainer", "logger"}):
        return None
    calls = sorted(words & _WRITERS) + [f"{name}.save" for name in sorted(words & _SAVING_LIBRARIES) if "save" in words]
    calls += ["open"] * ("open" in words and any(f"'{mode}'" in words for mode in _WRITING_MODES))
    return next(iter(calls), None)


def _unguarded(function: Any) -> set[str]:
    """The names, and in quotes the strings, that a function uses where `is_global_zero` is false."""
    if "rank_zero_only" in function.__code__.co_qualname:
        return set()
    guarded = _guarded_lines(function)
    steps = [step for code in codes_of(function) for step in dis.get_instructions(code)]
    words = {
        repr(step.argval) if step.opname == "LOAD_CONST" else step.argval
        for step in steps
        if isinstance(step.argval, str) and step.positions and step.positions.lineno not in (guarded or ())
    }
    return set() if guarded is None and "is_global_zero" in words else words


def _guarded_lines(function: Any) -> set[int] | None:
    """None if the source can't be had."""
    try:
        lines, first = inspect.getsourcelines(function)
        tree = ast.parse(textwrap.dedent("".join(lines)))
    except OSError, SyntaxError:
        return None
    guarded: set[int] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.If) and "is_global_zero" in (test := ast.unparse(node.test)):
            body, end = node.body, node.end_lineno or 0
            is_negated = any(
                isinstance(part, ast.UnaryOp) and "is_global_zero" in ast.unparse(part) for part in ast.walk(node.test)
            )
            if not is_negated and " or " not in test:
                guarded.update(range(body[0].lineno, (body[-1].end_lineno or 0) + 1))
            elif is_negated and " and " not in test:
                guarded.update(range((body[-1].end_lineno or 0) + 1, end + 1))
                if isinstance(body[-1], ast.Return):
                    guarded.update(range(end + 1, len(lines) + 1))
    return {first + line - 1 for line in guarded}
