"""`nanpass-lower`: leaves no `nanpass` op, so that stock tools compile the file."""

from dataclasses import dataclass
from typing import Literal

from xdsl.dialects.builtin import ModuleOp

from nanpass.analysis.nan_tests import nan_tests
from nanpass.dialects.checks import HELPER
from nanpass.ir.ops import all_ops
from nanpass.ir.triton.flattening import inline_in_kernels
from nanpass.transforms.base import NanpassPass
from nanpass.transforms.insertion.bodies import ORIGINAL
from nanpass.transforms.keep_nans import keep_nans
from nanpass.transforms.lowering.checks.abort import lower_to_abort
from nanpass.transforms.lowering.checks.kernels import lower_in_kernels
from nanpass.transforms.lowering.checks.status_mode import lower_to_status
from nanpass.transforms.lowering.dialect.tensor_ops import lower_tensor_ops
from nanpass.transforms.lowering.scopes import is_stablehlo
from nanpass.transforms.warn import Omissions


@dataclass(frozen=True)
class LowerPass(NanpassPass):
    """Rewrites all `nanpass` ops into stock MLIR or StableHLO.

    With `mode=abort` a failed check prints its message and aborts. With `mode=status` each function returns
    a flag for each check. The default is `status` for StableHLO, which cannot abort, and else `abort`.
    """

    name = "nanpass-lower"

    mode: Literal["auto", "abort", "status"] = "auto"
    kernels: Literal["assert", "skip"] = "assert"
    """Whether a check in a GPU kernel becomes a device-side assertion where it can, or is left out."""

    def rewrite(self, module: ModuleOp) -> None:
        inline_in_kernels(module)
        keep_nans(module, nan_tests(module))
        for op in all_ops(module):
            # Without their checks, these ops are the program's own.
            op.attributes.pop(HELPER, None)
            op.attributes.pop(ORIGINAL, None)
        lower_tensor_ops(module)
        as_status = self.mode == "status" or self.mode == "auto" and is_stablehlo(all_ops(module))
        omissions = Omissions(self.name)
        lower_in_kernels(module, omissions, self._why_not_assert(as_status))
        if as_status:
            lower_to_status(module, portable=True)
        else:
            lower_to_abort(module)
        omissions.warn()

    def _why_not_assert(self, as_status: bool) -> str | None:
        if self.kernels == "skip":
            return "`kernels=skip` says so"
        return "a kernel cannot return a status" if as_status else None
