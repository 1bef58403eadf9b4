"""`nanpass-insert-checks`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from nanpass.ir.ops import op_name, walk
from nanpass.ir.triton.flattening import inline_in_kernels
from nanpass.transforms.base import NanpassPass
from nanpass.transforms.insertion.bodies import original_name
from nanpass.transforms.insertion.inserter import Inserter
from nanpass.transforms.patterns import matches, warn_of_unmatched


@dataclass(frozen=True)
class InsertChecksPass(NanpassPass):
    """Puts a `nanpass.check` after every op with a float result, and on float arguments."""

    name = "nanpass-insert-checks"

    enabled: bool = True
    """False leaves the module as it is."""
    report: Literal["new", "all"] = "new"
    """`new` fails on what an op introduced; `all` on any NaN or inf."""
    nan_only: bool = False
    """Do not fail on inf."""
    include: tuple[str, ...] = ()
    """Check only these: op names, dialect names or patterns with `*`."""
    skip: tuple[str, ...] = ()
    """Do not check these."""

    def rewrite(self, module: ModuleOp) -> None:
        if self.enabled:
            inline_in_kernels(module)
            warn_of_unmatched(self.name, "include", self.include, walk(module))
            Inserter(self, module).run()

    def selects(self, op: Operation, suspects: Sequence[Operation] = ()) -> bool:
        """An op with a scalar body also goes by the names of the ops in it that can make a bad value."""
        if not (self.include or self.skip):
            return True
        name, inner = original_name(op), [op_name(suspect) for suspect in suspects]
        kept = [other for other in inner if not matches(other, self.skip)]
        if matches(name, self.skip) or (inner and not kept):
            return False
        return not self.include or any(matches(other, self.include) for other in (name, *kept))
