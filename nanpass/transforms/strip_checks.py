"""`nanpass-strip-checks`."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from nanpass.dialects.checks import CheckOp, HeldOp
from nanpass.ir.ops import walk
from nanpass.transforms.base import NanpassPass
from nanpass.transforms.insertion.bodies import hide_again
from nanpass.transforms.insertion.helpers import erase_unused


@dataclass(frozen=True)
class StripChecksPass(NanpassPass):
    """Removes the checks that `nanpass-insert-checks` made."""

    name = "nanpass-strip-checks"

    all: bool = False
    """Also remove the checks that were written by hand."""

    def rewrite(self, module: ModuleOp) -> None:
        ops = list(walk(module))
        for check in (op for op in ops if isinstance(op, CheckOp)):
            if self.all or check.placement is not None:
                records = {read.owner for read in check.reads if isinstance(read.owner, HeldOp)}
                check.detach()
                check.erase()
                for record in records:
                    if not record.mask.uses:
                        record.detach()
                        record.erase()
        # An exposed value is free once its masks have gone, and its output once the op has given it up.
        erase_unused(walk(module))
        for op in ops:
            hide_again(op)
        erase_unused(walk(module))
