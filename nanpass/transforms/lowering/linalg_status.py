"""Status values in upstream MLIR: linalg, tensor and arith."""

from collections.abc import Sequence

import numpy as np
from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr, TensorType, i8, i32
from xdsl.ir import SSAValue
from xdsl.ir.affine import AffineMap

from nanpass.ir.constants import from_array
from nanpass.transforms.lowering import scans
from nanpass.transforms.lowering.bit_tests import new_kinds, union
from nanpass.transforms.lowering.emitter import Emitter, foreign_attribute
from nanpass.transforms.lowering.flags import Flag, StatusWriter, first_nonzero
from nanpass.transforms.lowering.integers import Arith, i64_array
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
        arith, start = Arith(emitter), flags[0].number
        head = arith.constant(0, i32)
        entries = [head] * (flags[-1].number + 1 - start)
        for flag in reversed(flags):
            kinds = arith.apply("and", flag.found, flag.wanted)
            if flag.held:
                kinds = new_kinds(arith, kinds, union(arith, flag.held))
            kinds = entries[flag.number - start] = arith.cast("arith.extui", kinds, i32)
            failure = arith.apply("add", kinds, first_failure_base(flag.number))
            head = arith.select(arith.compare("ne", kinds, 0), failure, head)
        return self._insert(
            emitter, self._insert(emitter, self.clean(emitter), 0, [head]), 1 + start, entries
        )

    def _insert(self, emitter: Emitter, status: SSAValue, offset: int, entries: list[SSAValue]) -> SSAValue:
        return emitter.value(
            "tensor.insert_slice",
            [emitter.value("tensor.from_elements", entries, TensorType(i32, [len(entries)])), status],
            self.type,
            operandSegmentSizes=scans.segment_sizes([1, 1, 0, 0, 0]),
            static_offsets=i64_array([offset]),
            static_sizes=i64_array([len(entries)]),
            static_strides=i64_array([1]),
        )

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
