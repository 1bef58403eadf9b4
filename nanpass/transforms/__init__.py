"""One file a pass. Each is imported when it is first asked for."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xdsl.passes import ModulePass


def _load(module: str, name: str) -> "type[ModulePass]":
    pass_class: type[ModulePass] = getattr(import_module(f"{__name__}.{module}"), name)
    return pass_class


PASSES: "dict[str, Callable[[], type[ModulePass]]]" = {
    "nanpass-guard-casts": partial(_load, "guard_casts", "GuardCastsPass"),
    "nanpass-insert-checks": partial(_load, "insert_checks", "InsertChecksPass"),
    "nanpass-keep-nans": partial(_load, "keep_nans", "KeepNansPass"),
    "nanpass-lower": partial(_load, "lower", "LowerPass"),
    "nanpass-strip-checks": partial(_load, "strip_checks", "StripChecksPass"),
}
