"""Status values in upstream MLIR: linalg, tensor and arith."""

from collections.abc import Sequence

import numpy as np
from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr, IndexType, i8, i32
from xdsl.ir import SSAValue
from xdsl.ir.affine import AffineMap

from nanpass.ir.constants import from_array
from nanpass.transforms.lowering import scans
from nanpass.transforms.lowering.bit_tests import new_kinds, union
from nanpass.transforms.lowering.emitter import Emitter, foreign_attribute
from nanpass.transforms.lowering.flags import Flag, StatusWriter, first_nonzero
from nanpass.transforms.lowering.integers import Arith
from nanpass.transforms.lowering.status import first_failure_base


class LinalgStatus(StatusWriter):
    """The flags are scalars until they are put in the status."""

    def kinds_of(self, emitter: Emitter, value: SSAValue) -> SSAValue:
        return scans.kinds_of(self.runtime, emitter, value)

    def known_kinds(self, emitter: Emitter, kinds: int) -> SSAValue:
        return Arith(emitter).constant(kinds, i8)

    def clean(self, emitter: Emitter) -> SSAValue:
        return emitter.value(
            "arith.constant", [], self.type, value=from_array(np.zeros((), np.int32), self.type)
        )

    def assemble(self, emitter: Emitter, flags: Sequence[Flag]) -> SSAValue:
        entries, zero = _entries(Arith(emitter), flags), Arith(emitter).constant(0, i32)
        if 2 * len(entries) < self.checks:
            return self._insert(emitter, self.clean(emitter), entries)
        elements = [entries.get(position, zero) for position in range(1 + self.checks)]
        return emitter.value("tensor.from_elements", elements, self.type)

    def extend(self, emitter: Emitter, earlier: SSAValue, flags: Sequence[Flag]) -> SSAValue:
        # Bufferization does this in place, so a loop's step neither allocates nor visits other checks' flags.
        arith = Arith(emitter)
        entries = _entries(arith, flags)
        for position, entry in entries.items():
            old = emitter.value("tensor.extract", [earlier, arith.constant(position, IndexType())], i32)
            entries[position] = first_nonzero(arith, old, entry)
        return self._insert(emitter, earlier, entries)

    def _insert(self, emitter: Emitter, status: SSAValue, entries: dict[int, SSAValue]) -> SSAValue:
        for position, entry in entries.items():
            index = Arith(emitter).constant(position, IndexType())
            status = emitter.value("tensor.insert", [entry, status, index], self.type)
        return status

    def merge(self, emitter: Emitter, earlier: SSAValue, later: SSAValue) -> SSAValue:
        # Writing into `earlier` keeps a loop's status in one buffer, as bufferization requires.
        body = emitter.region(
            [i32, i32], "linalg.yield", lambda inner, b, a: [first_nonzero(Arith(inner), a, b)]
        )
        return emitter.op(
            "linalg.generic",
            [later, earlier],
            [self.type],
            [body],
            indexing_maps=ArrayAttr([AffineMapAttr(AffineMap.identity(1))] * 2),
            iterator_types=ArrayAttr([foreign_attribute("#linalg.iterator_type<parallel>")]),
            operandSegmentSizes=scans.segment_sizes([1, 1]),
        ).results[0]


def _entries(arith: Arith, flags: Sequence[Flag]) -> dict[int, SSAValue]:
    """What these checks alone would put in the status, by position."""
    entries = {0: arith.constant(0, i32)}
    for flag in reversed(flags):
        kinds = arith.apply("and", flag.found, flag.wanted)
        if flag.held:
            kinds = new_kinds(arith, kinds, union(arith, flag.held))
        kinds = entries[1 + flag.number] = arith.cast("arith.extui", kinds, i32)
        failure = arith.apply("add", kinds, first_failure_base(flag.number))
        entries[0] = arith.select(arith.compare("ne", kinds, 0), failure, entries[0])
    return entries
