"""`nanpass-lower`: leaves no `nanpass` op, so that stock tools compile the file."""

from dataclasses import dataclass
from typing import Literal

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from nanpass.analysis.nan_tests import nan_tests
from nanpass.transforms.keep_nans import keep_nans
from nanpass.transforms.lowering.checks.abort import lower_to_abort
from nanpass.transforms.lowering.checks.status_mode import lower_to_status
from nanpass.transforms.lowering.dialect.tensor_ops import lower_tensor_ops
from nanpass.transforms.lowering.scopes import is_stablehlo
from nanpass.transforms.misread import refuse_misread_constants


@dataclass(frozen=True)
class LowerPass(ModulePass):
    """Rewrites all `nanpass` ops into stock MLIR or StableHLO.

    With `mode=abort` a failed check prints its message and aborts. With `mode=status` each function returns
    a flag for each check. The default is `status` for StableHLO, which cannot abort, and else `abort`.
    """

    name = "nanpass-lower"

    mode: Literal["auto", "abort", "status"] = "auto"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        refuse_misread_constants(op)
        keep_nans(op, nan_tests(op))
        lower_tensor_ops(op)
        if self.mode == "status" or self.mode == "auto" and is_stablehlo(op.walk()):
            lower_to_status(op)
        else:
            lower_to_abort(op)
