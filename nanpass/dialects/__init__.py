"""The `nanpass` dialect, for loading into an xDSL `Context`, and the class of each op and attribute.

The classes take a while to define, so each is imported when it is first asked for.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xdsl.ir import Dialect

    from nanpass.dialects.casts import CastOp, MxDequantizeOp, MxQuantizeOp
    from nanpass.dialects.checks import CheckOp, HeldOp
    from nanpass.dialects.constants import ConstantOp, FillOp, ScalarAttr
    from nanpass.dialects.elementwise import (
        AbsOp,
        AddOp,
        AndOp,
        Atan2Op,
        CeilOp,
        CompareOp,
        CosOp,
        DivOp,
        ErfOp,
        Exp2Op,
        Expm1Op,
        ExpOp,
        FloorOp,
        IsNanOp,
        Log1POp,
        Log2Op,
        LogOp,
        MaskedFillOp,
        MaximumOp,
        MinimumOp,
        MulOp,
        NegOp,
        NotOp,
        OrOp,
        PowOp,
        RemOp,
        ReplaceNanOp,
        RoundEvenOp,
        RsqrtOp,
        SelectOp,
        SigmoidOp,
        SinOp,
        SqrtOp,
        SubOp,
        TanhOp,
        TanOp,
        XorOp,
    )
    from nanpass.dialects.expectations import ExpectCloseOp
    from nanpass.dialects.tensors import (
        BroadcastOp,
        MatmulOp,
        ReduceAllOp,
        ReduceAnyOp,
        ReduceMaxOp,
        ReduceMinOp,
        ReduceProdOp,
        ReduceSumOp,
        ReshapeOp,
        TransposeOp,
    )

    NANPASS: Dialect

# In the order in which the docs list them.
__all__ = [
    "NANPASS", "ScalarAttr", "ConstantOp", "FillOp", "AddOp", "SubOp", "MulOp", "DivOp", "RemOp",
    "MaximumOp", "MinimumOp", "PowOp", "Atan2Op", "NegOp", "AbsOp", "FloorOp", "CeilOp", "RoundEvenOp",
    "SqrtOp", "RsqrtOp", "ExpOp", "Exp2Op", "Expm1Op", "LogOp", "Log2Op", "Log1POp", "SinOp", "CosOp",
    "TanOp", "TanhOp", "ErfOp", "SigmoidOp", "AndOp", "OrOp", "XorOp", "NotOp", "CompareOp", "SelectOp",
    "MaskedFillOp", "IsNanOp", "ReplaceNanOp", "MatmulOp", "ReduceSumOp", "ReduceProdOp", "ReduceMaxOp",
    "ReduceMinOp", "ReduceAnyOp", "ReduceAllOp", "ReshapeOp", "TransposeOp", "BroadcastOp", "CastOp",
    "MxQuantizeOp", "MxDequantizeOp", "ExpectCloseOp", "CheckOp", "HeldOp",
]  # fmt: skip

_HOMES = ("checks", "casts", "constants", "elementwise", "expectations", "tensors")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, _dialect() if name == "NANPASS" else _class(name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def _class(name: str) -> Any:
    modules = (import_module(f"{__name__}.{home}") for home in _HOMES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def _dialect() -> "Dialect":
    from xdsl.ir import Dialect

    return Dialect(
        "nanpass", [_class(name) for name in __all__ if name.endswith("Op")], [_class("ScalarAttr")]
    )
