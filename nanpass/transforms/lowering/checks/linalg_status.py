"""Status values in upstream MLIR: linalg, tensor and arith."""

from collections.abc import Sequence

from xdsl.dialects.builtin import i8, i32
from xdsl.ir import SSAValue
from xdsl.ir.affine import AffineMap

from nanpass.ir.build.arith import ArithBuilder
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.build.linalg import LinalgBuilder
from nanpass.status import first_failure_base
from nanpass.transforms.lowering.checks import scans
from nanpass.transforms.lowering.checks.bit_tests import new_kinds, union
from nanpass.transforms.lowering.checks.status_writer import StatusFlag, StatusWriter, first_nonzero


class LinalgStatus(StatusWriter):
    """The flags are scalars until they are put in the status."""

    def kinds_of(self, builder: OpBuilder, value: SSAValue) -> SSAValue:
        return scans.kinds_of(self.runtime, builder, value)

    def known_kinds(self, builder: OpBuilder, kinds: int) -> SSAValue:
        return ArithBuilder(builder).constant(kinds, i8)

    def clean(self, builder: OpBuilder) -> SSAValue:
        return ArithBuilder(builder).constant(0, self.type)

    def assemble(self, builder: OpBuilder, flags: Sequence[StatusFlag]) -> SSAValue:
        entries, zero = _entries(ArithBuilder(builder), flags), ArithBuilder(builder).constant(0, i32)
        if 2 * len(entries) < self.checks:
            return self._insert(builder, self.clean(builder), entries)
        elements = [entries.get(position, zero) for position in range(1 + self.checks)]
        return builder.value("tensor.from_elements", elements, self.type)

    def extend(self, builder: OpBuilder, earlier: SSAValue, flags: Sequence[StatusFlag]) -> SSAValue:
        # Bufferization does this in place, so a loop's step neither allocates nor visits other checks' flags.
        arith = ArithBuilder(builder)
        entries = _entries(arith, flags)
        for position, entry in entries.items():
            old = builder.value("tensor.extract", [earlier, arith.index(position)], i32)
            entries[position] = first_nonzero(arith, old, entry)
        return self._insert(builder, earlier, entries)

    def _insert(self, builder: OpBuilder, status: SSAValue, entries: dict[int, SSAValue]) -> SSAValue:
        for position, entry in entries.items():
            index = ArithBuilder(builder).index(position)
            status = builder.value("tensor.insert", [entry, status, index], self.type)
        return status

    def merge(self, builder: OpBuilder, earlier: SSAValue, later: SSAValue) -> SSAValue:
        # Writing into `earlier` keeps a loop's status in one buffer, as bufferization requires.
        body = builder.new_region(
            [i32, i32], "linalg.yield", lambda inner, b, a: [first_nonzero(ArithBuilder(inner), a, b)]
        )
        return (
            LinalgBuilder(builder).generic([later], [earlier], [AffineMap.identity(1)] * 2, body).results[0]
        )


def _entries(arith: ArithBuilder, flags: Sequence[StatusFlag]) -> dict[int, SSAValue]:
    """What these checks alone would put in the status, by position."""
    entries = {0: arith.constant(0, i32)}
    for flag in reversed(flags):
        kinds = arith.and_(flag.found, flag.wanted)
        if flag.held:
            kinds = new_kinds(arith, kinds, union(arith, flag.held))
        kinds = entries[1 + flag.number] = arith.cast("arith.extui", kinds, i32)
        failure = arith.apply("arith.addi", kinds, first_failure_base(flag.number))
        entries[0] = arith.select(arith.compare("ne", kinds, 0), failure, entries[0])
    return entries
