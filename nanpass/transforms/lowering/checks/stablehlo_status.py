"""Status values in StableHLO.

XLA takes about as long to compile a kernel whatever its size. So a scan is one kernel that stops at a few
partial results, and all that follows for a run of checks is done at once, on vectors.
"""

import math
from collections.abc import Sequence

import numpy as np
from xdsl.dialects.builtin import TensorType, bf16, f16, f32, f64, i32
from xdsl.ir import SSAValue

from nanpass.ir.build.attributes import i64_array
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.build.stablehlo import StablehloBuilder
from nanpass.ir.ops import op_name
from nanpass.ir.types import element_type, is_static, shape_of
from nanpass.status import KIND_NAMES, first_failure_base
from nanpass.transforms.lowering.checks.bit_tests import element_kinds, new_kinds, possible_kinds
from nanpass.transforms.lowering.checks.magnitudes import (
    LEAST_LARGE,
    fold_each,
    inf_bits,
    magnitude_bits,
    partial_folds,
)
from nanpass.transforms.lowering.checks.runtime import Runtime
from nanpass.transforms.lowering.checks.status_writer import StatusFlag, StatusWriter, first_nonzero

_INT32_MAX = 2**31 - 1
_SCREENED = (f16, bf16, f32, f64)


class StablehloStatus(StatusWriter):
    """A value's kinds are the union of a short vector."""

    def __init__(self, runtime: Runtime, checks: int, *, sharded: bool, for_cpu: bool = False) -> None:
        super().__init__(runtime, checks)
        self._scan = _scan_across_devices if sharded else _portable_scan if runtime.portable else _scan
        self._screens = for_cpu and not sharded

    def kinds_of(self, builder: OpBuilder, value: SSAValue) -> SSAValue:
        if self._screens and _is_large_result(value):
            return self.runtime.call(builder, "screened_kinds", [value], _screened_scan).results[0]
        return self.runtime.call(builder, "kinds", [value], self._scan).results[0]

    def known_kinds(self, builder: OpBuilder, kinds: int) -> SSAValue:
        return StablehloBuilder(builder).array([kinds], i32)

    def clean(self, builder: OpBuilder) -> SSAValue:
        return _zeros(StablehloBuilder(builder), 1 + self.checks)

    def assemble(self, builder: OpBuilder, flags: Sequence[StatusFlag]) -> SSAValue:
        hlo, start, end = StablehloBuilder(builder), flags[0].number, flags[-1].number + 1
        # A row for each check: the slot of its own value's kinds, then the slots of what it reads.
        slots = {self.known_kinds(builder, 0): 0}
        table = np.zeros((end - start, 1 + max(len(flag.held) for flag in flags)), np.int32)
        wanted = np.zeros(end - start, np.int32)
        for flag in flags:
            row = [slots.setdefault(kinds, len(slots)) for kinds in (flag.found, *flag.held)]
            table[flag.number - start, : len(row)] = row
            wanted[flag.number - start] = flag.wanted
        scanned = fold_each(hlo, "stablehlo.or", list(slots))
        kinds = hlo.and_(hlo.take(scanned, table[:, 0]), hlo.array(wanted, i32))
        if table.shape[1] > 1:
            kinds = new_kinds(hlo, kinds, hlo.reduce("stablehlo.or", hlo.take(scanned, table[:, 1:]), 0, [1]))
        heads = hlo.apply(
            "stablehlo.add", kinds, hlo.array([first_failure_base(n) for n in range(start, end)], i32)
        )
        head = least_nonzero(hlo, hlo.select(hlo.compare("ne", kinds, 0), heads, 0))
        before = [_zeros(hlo, start)] if start else []
        after = [_zeros(hlo, self.checks - end)] if end < self.checks else []
        return hlo.concatenate([hlo.reshape(head, (1,)), *before, kinds, *after])

    def merge(self, builder: OpBuilder, earlier: SSAValue, later: SSAValue) -> SSAValue:
        return first_nonzero(StablehloBuilder(builder), earlier, later)


def least_nonzero(hlo: StablehloBuilder, numbers: SSAValue) -> SSAValue:
    """Along the first axis; 0 where all are 0."""
    candidates = hlo.select(hlo.compare("ne", numbers, 0), numbers, _INT32_MAX)
    least = hlo.reduce("stablehlo.minimum", candidates, _INT32_MAX, [0])
    return hlo.select(hlo.compare("ne", least, _INT32_MAX), least, 0)


def _scan(builder: OpBuilder, value: SSAValue) -> list[SSAValue]:
    hlo, shape = StablehloBuilder(builder), shape_of(value.type)
    kinds = element_kinds(hlo, value, i32)
    if min(shape, default=1) <= 0:
        return [hlo.reshape(hlo.reduce("stablehlo.or", kinds, 0, range(len(shape))), [1])]
    return [partial_folds(hlo, "stablehlo.or", kinds)]


def _portable_scan(builder: OpBuilder, value: SSAValue) -> list[SSAValue]:
    """At O2, IREE fuses a scan that has partial results into a softmax, and then cannot distribute that."""
    hlo = StablehloBuilder(builder)
    kinds = element_kinds(hlo, value, i32, portable=True)
    return [hlo.reshape(hlo.reduce("stablehlo.or", kinds, 0, range(len(shape_of(value.type)))), [1])]


def _is_large_result(value: SSAValue) -> bool:
    """One that is returned is in memory anyway, so to look at it twice undoes no fusion."""
    is_large = element_type(value.type) in _SCREENED and math.prod(shape_of(value.type)) > LEAST_LARGE
    return (
        is_large
        and is_static(value.type)
        and any(op_name(use.operation) == "func.return" for use in value.uses)
    )


def _screened_scan(builder: OpBuilder, value: SSAValue) -> list[SSAValue]:
    """A CPU finds the largest magnitude sooner than the kinds. A GPU would wait at the branch.

    A history needs the same number, and XLA computes it once for both.
    """
    hlo = StablehloBuilder(builder)
    greatest = hlo.reduce("stablehlo.maximum", magnitude_bits(hlo, value, for_cpu=True), 0, [0])
    is_suspect = hlo.compare("sge", greatest, inf_bits(value))

    def scan(inner: OpBuilder) -> list[SSAValue]:
        own = StablehloBuilder(inner)
        return [own.reshape(own.reduce("stablehlo.or", _scan(inner, value)[0], 0, [0]), [1])]

    bodies = scan, lambda inner: [_zeros(StablehloBuilder(inner), 1)]
    regions = [builder.new_region([], "stablehlo.return", body) for body in bodies]
    return list(builder.op("stablehlo.if", [is_suspect], [TensorType(i32, [1])], regions).results)


def _scan_across_devices(builder: OpBuilder, value: SSAValue) -> list[SSAValue]:
    """XLA's all-reduce has no `or` of integers, so each kind has a reduction of its own."""
    hlo, axes = StablehloBuilder(builder), range(len(shape_of(value.type)))
    kinds = element_kinds(hlo, value)
    masks = [hlo.and_(kinds, kind) for kind in KIND_NAMES if kind & possible_kinds(value.type)]
    partials = [hlo.reshape(hlo.reduce("stablehlo.maximum", mask, 0, axes), (1,)) for mask in masks]
    return [hlo.cast("stablehlo.convert", hlo.concatenate(partials), i32)]


def _zeros(hlo: StablehloBuilder, count: int) -> SSAValue:
    zero, type_ = hlo.scalar(0, i32), TensorType(i32, [count])
    return hlo.builder.value("stablehlo.broadcast_in_dim", [zero], type_, broadcast_dimensions=i64_array(()))
