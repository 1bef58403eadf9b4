"""The passes, one file each. Each is imported when it is first asked for."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xdsl.passes import ModulePass

    from nanpass.transforms.guard_casts import GuardCastsPass
    from nanpass.transforms.insert_checks import InsertChecksPass
    from nanpass.transforms.keep_nans import KeepNansPass
    from nanpass.transforms.lower import LowerPass
    from nanpass.transforms.strip_checks import StripChecksPass
    from nanpass.transforms.widen import WidenPass

__all__ = ["GuardCastsPass", "InsertChecksPass", "KeepNansPass", "LowerPass", "StripChecksPass", "WidenPass"]

_HOMES = {
    "GuardCastsPass": "guard_casts",
    "InsertChecksPass": "insert_checks",
    "KeepNansPass": "keep_nans",
    "LowerPass": "lower",
    "StripChecksPass": "strip_checks",
    "WidenPass": "widen",
}


def __getattr__(name: str) -> "type[ModulePass]":
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    pass_class: type[ModulePass] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return pass_class


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


PASSES: "dict[str, Callable[[], type[ModulePass]]]" = {
    "nanpass-" + home.replace("_", "-"): partial(__getattr__, name) for name, home in _HOMES.items()
}
