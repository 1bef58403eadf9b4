"""What every pass does before and after its own work."""

from abc import abstractmethod
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from nanpass.reader.op_classes import use_xdsl_classes
from nanpass.transforms.misread import refuse_misread_constants


@dataclass(frozen=True)
class NanpassPass(ModulePass):
    def apply(self, ctx: Context, op: ModuleOp) -> None:
        refuse_misread_constants(op)
        self.rewrite(op)
        use_xdsl_classes(op)

    @abstractmethod
    def rewrite(self, module: ModuleOp) -> None:
        """The pass itself, whose new ops may be generic. It is enough where no pass of xDSL's follows."""
