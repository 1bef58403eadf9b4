"""The `nanpass` dialect. `NANPASS` is public, for loading into an xDSL `Context`; the op classes are not."""

from xdsl.ir import Dialect

from nanpass.dialects import casts, constants, elementwise, tensors
from nanpass.dialects.checks import CheckOp, HeldOp
from nanpass.dialects.expectations import ExpectCloseOp

__all__ = ["NANPASS"]

NANPASS = Dialect(
    "nanpass",
    [*constants.OPS, *elementwise.OPS, *tensors.OPS, *casts.OPS, ExpectCloseOp, CheckOp, HeldOp],
    [constants.ScalarAttr],
)
