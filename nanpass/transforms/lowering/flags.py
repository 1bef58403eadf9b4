"""What it takes to build status values in a dialect."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import TensorType, i32
from xdsl.ir import SSAValue

from nanpass.transforms.lowering.emitter import Emitter, Runtime
from nanpass.transforms.lowering.integers import Integers


@dataclass(frozen=True)
class Flag:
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
    def kinds_of(self, emitter: Emitter, value: SSAValue) -> SSAValue:
        """Scans a value, for `Flag.found` and `Flag.held`."""

    @abstractmethod
    def known_kinds(self, emitter: Emitter, kinds: int) -> SSAValue:
        """What `kinds_of` would give for a value that is known to hold these kinds."""

    @abstractmethod
    def clean(self, emitter: Emitter) -> SSAValue:
        """The status in which nothing has failed."""

    @abstractmethod
    def assemble(self, emitter: Emitter, flags: Sequence[Flag]) -> SSAValue:
        """The status of checks that ran one after the other, in the order of their numbers."""

    def extend(self, emitter: Emitter, earlier: SSAValue, flags: Sequence[Flag]) -> SSAValue:
        """The status after these checks have run as well."""
        return self.merge(emitter, earlier, self.assemble(emitter, flags))

    @abstractmethod
    def merge(self, emitter: Emitter, earlier: SSAValue, later: SSAValue) -> SSAValue:
        """Each entry of `earlier`, or where that is 0 the entry of `later`."""


def first_nonzero(integers: Integers, earlier: SSAValue, later: SSAValue) -> SSAValue:
    return integers.select(integers.compare("ne", earlier, 0), earlier, later)
