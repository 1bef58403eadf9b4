"""`nanpass-strip-checks`."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from nanpass.dialects.checks import CheckOp, HeldOp
from nanpass.transforms.misread import refuse_misread_constants


@dataclass(frozen=True)
class StripChecksPass(ModulePass):
    """Removes the checks that `nanpass-insert-checks` made."""

    name = "nanpass-strip-checks"

    all: bool = False
    """Also remove the checks that were written by hand."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        refuse_misread_constants(op)
        checks = [inner for inner in op.walk() if isinstance(inner, CheckOp)]
        for check in checks:
            if self.all or check.placement is not None:
                records = {read.owner for read in check.reads if isinstance(read.owner, HeldOp)}
                check.detach()
                check.erase()
                for record in records:
                    if not record.mask.uses:
                        record.detach()
                        record.erase()
