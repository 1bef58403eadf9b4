"""Builds status values, in StableHLO or in upstream MLIR."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr, TensorType, i8, i32
from xdsl.ir import SSAValue
from xdsl.ir.affine import AffineMap

from nanpass.ir.constants import from_array
from nanpass.ir.types import shape_of
from nanpass.transforms.lowering import scans
from nanpass.transforms.lowering.bit_tests import element_kinds, new_kinds, union
from nanpass.transforms.lowering.emitter import Emitter, Runtime, foreign_attribute
from nanpass.transforms.lowering.integers import Arith, Integers, Stablehlo, i64_array
from nanpass.transforms.lowering.status import first_failure_base

_INT32_MAX = 2**31 - 1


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

    @abstractmethod
    def merge(self, emitter: Emitter, earlier: SSAValue, later: SSAValue) -> SSAValue:
        """Each entry of `earlier`, or where that is 0 the entry of `later`."""


def _first_nonzero(integers: Integers, earlier: SSAValue, later: SSAValue) -> SSAValue:
    return integers.select(integers.compare("ne", earlier, 0), earlier, later)


class StablehloStatus(StatusWriter):
    """XLA compiles a kernel for every few ops, so all the flags of a run are worked out as one vector."""

    def kinds_of(self, emitter: Emitter, value: SSAValue) -> SSAValue:
        def body(inner: Emitter, argument: SSAValue) -> list[SSAValue]:
            hlo, axes = Stablehlo(inner), range(len(shape_of(argument.type)))
            return [hlo.reshape(hlo.reduce("or", element_kinds(hlo, argument), 0, axes), (1,))]

        return self.runtime.call(emitter, "kinds", [value], body).results[0]

    def known_kinds(self, emitter: Emitter, kinds: int) -> SSAValue:
        return Stablehlo(emitter).constant([kinds], i8)

    def clean(self, emitter: Emitter) -> SSAValue:
        return self._zeros(Stablehlo(emitter), 1 + self.checks)

    def assemble(self, emitter: Emitter, flags: Sequence[Flag]) -> SSAValue:
        hlo, start, end = Stablehlo(emitter), flags[0].number, flags[-1].number + 1
        # A row for each check: where in `scanned` its own value's kinds are, then those of what it reads.
        slots = {self.known_kinds(emitter, 0): 0}
        table = np.zeros((end - start, 1 + max(len(flag.held) for flag in flags)), np.int32)
        wanted = np.zeros(end - start, np.int8)
        for flag in flags:
            row = [slots.setdefault(kinds, len(slots)) for kinds in (flag.found, *flag.held)]
            table[flag.number - start, : len(row)] = row
            wanted[flag.number - start] = flag.wanted
        scanned = hlo.concatenate(list(slots))
        kinds = hlo.apply("and", hlo.take(scanned, table[:, 0]), hlo.constant(wanted, i8))
        if table.shape[1] > 1:
            kinds = new_kinds(hlo, kinds, hlo.reduce("or", hlo.take(scanned, table[:, 1:]), 0, [1]))
        kinds = hlo.cast("convert", kinds, i32)
        heads = hlo.apply("add", kinds, hlo.constant([first_failure_base(n) for n in range(start, end)], i32))
        head = least_nonzero(hlo, hlo.select(hlo.compare("ne", kinds, 0), heads, 0))
        before = [self._zeros(hlo, start)] if start else []
        after = [self._zeros(hlo, self.checks - end)] if end < self.checks else []
        return hlo.concatenate([hlo.reshape(head, (1,)), *before, kinds, *after])

    def merge(self, emitter: Emitter, earlier: SSAValue, later: SSAValue) -> SSAValue:
        return _first_nonzero(Stablehlo(emitter), earlier, later)

    @staticmethod
    def _zeros(hlo: Stablehlo, count: int) -> SSAValue:
        zero, type_ = hlo.constant(0, i32), TensorType(i32, [count])
        return hlo.emitter.value(
            "stablehlo.broadcast_in_dim", [zero], type_, broadcast_dimensions=i64_array(())
        )


def least_nonzero(hlo: Stablehlo, numbers: SSAValue) -> SSAValue:
    """Along the first axis; 0 where all are 0."""
    least = hlo.reduce(
        "minimum", hlo.select(hlo.compare("ne", numbers, 0), numbers, _INT32_MAX), _INT32_MAX, [0]
    )
    return hlo.select(hlo.compare("ne", least, _INT32_MAX), least, 0)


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
            [i32, i32], "linalg.yield", lambda inner, b, a: [_first_nonzero(Arith(inner), a, b)]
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
