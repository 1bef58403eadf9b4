"""The `nanpass` dialect, for loading into an xDSL `Context`, and the class of each op and attribute."""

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

NANPASS = Dialect("nanpass", [globals()[name] for name in __all__ if name.endswith("Op")], [ScalarAttr])
