"""What it takes to build status values in a dialect."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import TensorType, i32
from xdsl.ir import SSAValue

from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.build.elementwise import ElementwiseBuilder
from nanpass.transforms.lowering.checks.runtime import Runtime


@dataclass(frozen=True)
class StatusFlag:
    """The check of this number fails with the `wanted` kinds of `found` that none of `held` has."""

    number: int
    wanted: int
    found: SSAValue
    held: Sequence[SSAValue]


class StatusWriter(ABC):
    def __init__(self, runtime: Runtime, checks: int) -> None:
        self.runtime, self.checks = runtime, checks
        self.type = TensorType(i32, [1 + checks])

    @abstractmethod
    def kinds_of(self, builder: OpBuilder, value: SSAValue) -> SSAValue:
        """Scans a value, for `StatusFlag.found` and `StatusFlag.held`."""

    @abstractmethod
    def known_kinds(self, builder: OpBuilder, kinds: int) -> SSAValue:
        """What `kinds_of` would give for a value that is known to hold these kinds."""

    @abstractmethod
    def clean(self, builder: OpBuilder) -> SSAValue:
        """The status in which nothing has failed."""

    @abstractmethod
    def assemble(self, builder: OpBuilder, flags: Sequence[StatusFlag]) -> SSAValue:
        """The status of checks that ran one after the other, in the order of their numbers."""

    def extend(self, builder: OpBuilder, earlier: SSAValue, flags: Sequence[StatusFlag]) -> SSAValue:
        """The status after these checks have run as well."""
        return self.merge(builder, earlier, self.assemble(builder, flags))

    @abstractmethod
    def merge(self, builder: OpBuilder, earlier: SSAValue, later: SSAValue) -> SSAValue:
        """Each entry of `earlier`, or where that is 0 the entry of `later`."""


def first_nonzero(ops: ElementwiseBuilder, earlier: SSAValue, later: SSAValue) -> SSAValue:
    return ops.select(ops.compare("ne", earlier, 0), earlier, later)
