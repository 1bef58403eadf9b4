"""The `affine` dialect."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from xdsl.ir import Operation
from xdsl.ir.affine import AffineMap

from nanpass.errors import ProgramError
from nanpass.interpreter.body import prepare_region
from nanpass.interpreter.kernels.affine import evaluate, evaluate_map
from nanpass.interpreter.kernels.buffers import read_lanes, window, with_lanes, write_lanes
from nanpass.interpreter.kernels.combining import ATOMIC_KINDS, combine, identity
from nanpass.interpreter.kernels.control import counted_loop, iteration_space
from nanpass.interpreter.kernels.positions import DYNAMIC, integers, merged, storage_positions
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.rows import YIELD, Routine, Row, primitive
from nanpass.interpreter.tables.memref import NO_EFFECT
from nanpass.interpreter.values import MemRef, Tensor, Value
from nanpass.ir.attributes import decoded
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.elements import Array
from nanpass.semantics.facts import Control
from nanpass.semantics.roles import Role

_HOLDS: dict[str, Callable[[int], bool]] = {
    ">=": lambda n: n >= 0,
    "<=": lambda n: n <= 0,
    "==": lambda n: n == 0,
}


def _extreme(pick: np.ufunc) -> Row:
    def make_kernel(op: Operation) -> Callable[..., Any]:
        affine_map = decoded(op, "map")
        return lambda *operands: reduce(pick, evaluate_map(affine_map, operands))

    return primitive(Role.ARITHMETIC, make_kernel, lanewise=True)


def _results(machine: Machine, affine_map: AffineMap, operands: Sequence[Tensor]) -> list[int]:
    return evaluate_map(affine_map, list(integers(machine, operands)))


def _bounds(
    machine: Machine, lower: AffineMap, upper: AffineMap, operands: Sequence[Tensor]
) -> list[list[int]]:
    """The results of a loop's two maps, given the operands of one after those of the other."""
    split = lower.num_dims + lower.num_symbols
    return [_results(machine, lower, operands[:split]), _results(machine, upper, operands[split:])]


def _for(op: Operation) -> Routine:
    body, step = prepare_region(op.regions[0]), decoded(op, "step")
    lower, upper = decoded(op, "lowerBoundMap"), decoded(op, "upperBoundMap")
    first_carried = len(op.operands) - len(op.results)

    def routine(machine: Machine, *operands: Tensor) -> Sequence[Value]:
        lows, highs = _bounds(machine, lower, upper, operands[:first_carried])
        points = iteration_space(machine, [max(lows)], [min(highs)], [step])
        return counted_loop(machine, body, points, operands[first_carried:])

    return routine


def _parallel(op: Operation) -> Routine:
    body, steps = prepare_region(op.regions[0]), decoded(op, "steps")
    lower, upper = decoded(op, "lowerBoundsMap"), decoded(op, "upperBoundsMap")
    low_groups, high_groups = (
        [slice(*ends) for ends in pairwise([0, *accumulate(decoded(op, name))])]
        for name in ("lowerBoundsGroups", "upperBoundsGroups")
    )
    kinds = [ATOMIC_KINDS[number] for number in decoded(op, "reductions")]

    def routine(machine: Machine, *operands: Tensor) -> Sequence[Value]:
        lows, highs = _bounds(machine, lower, upper, operands)
        starts, stops = [max(lows[part]) for part in low_groups], [min(highs[part]) for part in high_groups]
        totals = [identity(machine, kind, dtype_of(type_)) for kind, type_ in zip(kinds, op.result_types)]
        with machine.parallel_loop() as next_iteration:
            for point in iteration_space(machine, starts, stops, steps):
                next_iteration()
                totals = [
                    combine(machine, *parts)
                    for parts in zip(kinds, totals, machine.run_on_tensors(body, point))
                ]
        return totals

    return routine


def _if(op: Operation) -> Routine:
    (then, otherwise), condition = map(prepare_region, op.regions), decoded(op, "condition").data

    def routine(machine: Machine, *operands: Tensor) -> Sequence[Value]:
        dims = list(integers(machine, operands))
        symbols = dims[condition.num_dims :]
        holds = all(
            _HOLDS[each.kind.value](evaluate(each.lhs, dims, symbols) - evaluate(each.rhs, dims, symbols))
            for each in condition.constraints
        )
        return machine.run(then if holds else otherwise, ())

    return routine


def _lanes(memref: MemRef, indices: Sequence[int], every: Array) -> list[Any]:
    return window(indices, every.shape) if len(indices) == memref.ndim else with_lanes(memref, indices)


def _load(op: Operation) -> Routine:
    affine_map, every = decoded(op, "map"), np.ones(shape_of(op.results[0].type), bool)

    def routine(machine: Machine, memref: MemRef, *operands: Tensor) -> Sequence[Value]:
        indices = _results(machine, affine_map, operands)
        if every.ndim:
            return [read_lanes(machine, memref, _lanes(memref, indices, every), every)]
        return [machine.read(memref.storage, storage_positions(memref, indices))]

    return routine


def _store(op: Operation) -> Routine:
    affine_map, every = decoded(op, "map"), np.ones(shape_of(op.operands[0].type), bool)

    def routine(machine: Machine, value: Tensor, memref: MemRef, *operands: Tensor) -> Sequence[Value]:
        indices = _results(machine, affine_map, operands)
        if every.ndim:
            return write_lanes(machine, memref, _lanes(memref, indices, every), every, value)
        machine.write(memref.storage, storage_positions(memref, indices), value)
        return ()

    return routine


def _inner_basis(op: Operation, count: int) -> Callable[[Sequence[Array]], list[Any]]:
    """The sizes of all but the first of `count` axes. The first one's is optional, and changes nothing."""
    static = decoded(op, "static_basis")
    dynamic_count = static.count(DYNAMIC)
    return lambda operands: merged(static, iter(operands[len(operands) - dynamic_count :]))[
        len(static) - count + 1 :
    ]


def _delinearize(op: Operation) -> Callable[..., Any]:
    basis = _inner_basis(op, len(op.results))

    def kernel(linear: Array, *operands: Array) -> Any:
        digits = []
        for size in reversed(basis(operands)):
            if np.any(size < 1):
                raise ProgramError("a size of the basis is not positive")
            linear, digit = np.divmod(linear, size)
            digits.append(digit)
        return (linear, *reversed(digits))

    return kernel


def _linearize(op: Operation) -> Callable[..., Any]:
    basis = _inner_basis(op, len(op.operands) - decoded(op, "static_basis").count(DYNAMIC))

    def kernel(linear: Array, *operands: Array) -> Any:
        for size, digit in zip(basis(operands), operands):
            linear = linear * size + digit
        return linear

    return kernel


ROWS = {
    "affine.apply": _extreme(np.minimum),
    "affine.min": _extreme(np.minimum),
    "affine.max": _extreme(np.maximum),
    "affine.delinearize_index": primitive(Role.ARITHMETIC, _delinearize, lanewise=True),
    "affine.linearize_index": primitive(Role.ARITHMETIC, _linearize, lanewise=True),
    "affine.for": Row(Role.CONTROL, _for).having(control=Control.COUNTED_LOOP),
    "affine.parallel": Row(Role.CONTROL, _parallel),
    "affine.if": Row(Role.CONTROL, _if).having(control=Control.BRANCHES),
    "affine.yield": YIELD,
    "affine.load": Row(Role.MEMORY, _load).having(loads=True, takes_vector_elements=True),
    "affine.store": Row(Role.MEMORY, _store).having(writes_part=1, stores=True, takes_vector_elements=True),
    "affine.vector_load": Row(Role.MEMORY, _load),
    "affine.vector_store": Row(Role.MEMORY, _store).having(writes_part=1, stores=True),
    "affine.prefetch": NO_EFFECT,
}
