"""The ops of `scf`, `arith` and `ub` in a kernel. Where programs part ways, each way runs on its own ones."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import cast

import numpy as np
from xdsl.ir import Operation, SSAValue

from nanpass.errors import ProgramError, UnsupportedError
from nanpass.interpreter.body import prepare_region
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Routine, Row
from nanpass.interpreter.tables.tt.memory import launch_of
from nanpass.interpreter.tables.tt.programs import SELECT, running, unless_unset
from nanpass.interpreter.values import Tensor, peek
from nanpass.ir.extract import captured
from nanpass.ir.ops import op_name
from nanpass.ir.triton.types import block_rank, held_dtype, is_window
from nanpass.ir.types import shape_of
from nanpass.scalars.blocks import compact
from nanpass.scalars.elements import Array
from nanpass.semantics.problems import Diagnosis

_TRUE = np.asarray(True)


def in_kernel(op: Operation, usual: Row) -> Primitive | Routine:
    match op_name(op):
        case "scf.if":
            return _if(op)
        case "scf.for":
            return _for(op)
        case "scf.while":
            return _while(op)
        case "arith.select":
            return _select(op)
        case "ub.poison":
            return _poison(op)
    return _division(cast(Primitive, usual.prepare(op)))


def _ranks(values: Sequence[SSAValue]) -> list[int]:
    return [block_rank(value.type) for value in values]


def _rows(chosen: Array, array: Array) -> Array:
    """A broadcast stays one, and a run of rows stays a view."""
    shape, distinct = (len(chosen), *array.shape[1:]), compact(array)
    if len(distinct) > 1:
        is_run = chosen[-1] - chosen[0] == len(chosen) - 1
        distinct = distinct[chosen[0] : chosen[-1] + 1] if is_run else distinct[chosen]
    return np.broadcast_to(distinct, shape)


def _of(machine: Machine, which: Array, values: Sequence[Tensor], ranks: Sequence[int]) -> list[Tensor]:
    """The values of the programs for which `which` is true."""
    take = partial(_rows, np.flatnonzero(which))
    return [move(machine, take, it) if it.ndim > rank else it for it, rank in zip(values, ranks)]


class _Ways:
    """The programs that have entered one run of an op with regions, and what each has left it with."""

    def __init__(self, machine: Machine, around: Sequence[SSAValue], ranks: Sequence[int]) -> None:
        self._machine, self._around, self._ranks = machine, around, ranks
        self._frame, self._programs = machine.frame, running(machine)
        self._inside = np.arange(len(self._programs))
        self._left: list[tuple[Array, Sequence[Tensor]]] = []

    def narrow(self, which: Array) -> None:
        """Goes on with some of those that are running."""
        machine = self._machine
        values = [cast(Tensor, machine.value_of(value)) for value in self._around]
        machine.frame = dict(zip(map(id, self._around), _of(machine, which, values, _ranks(self._around))))
        machine.programs, self._inside = running(machine)[which], self._inside[which]

    def widen(self) -> None:
        self._machine.frame, self._machine.programs = self._frame, self._programs
        self._inside = np.arange(len(self._programs))

    def leave(self, which: Array, results: Sequence[Tensor]) -> None:
        """`results` are those of all that are running."""
        if which.all():
            self._left.append((self._inside, results))
        else:
            self._left.append((self._inside[which], _of(self._machine, which, results, self._ranks)))

    def results(self) -> Sequence[Tensor]:
        places, columns = [rows for rows, _ in self._left], zip(*(results for _, results in self._left))
        if len(places) == 1:
            return self._left[0][1]
        merge = partial(_merged, len(self._programs), places)
        return [move(self._machine, partial(merge, rank), *it) for rank, it in zip(self._ranks, columns)]


def _merged(count: int, places: Sequence[Array], rank: int, *parts: Array) -> Array:
    whole = np.empty((count, *parts[0].shape[parts[0].ndim - rank :]), parts[0].dtype)
    for rows, part in zip(places, parts):
        whole[rows] = part
    return whole


def _parting(op: Operation) -> Callable[[Machine], AbstractContextManager[_Ways]]:
    around, ranks = captured(op), _ranks(op.results)

    @contextmanager
    def parting(machine: Machine) -> Iterator[_Ways]:
        ways = _Ways(machine, around, ranks)
        try:
            yield ways
        finally:
            ways.widen()

    return parting


def _if(op: Operation) -> Routine:
    bodies, parting = [prepare_region(region) for region in op.regions], _parting(op)

    def routine(machine: Machine, condition: Tensor) -> Sequence[Tensor]:
        taken = machine.use(condition)
        if taken.all() or not taken.any():
            return machine.run_on_tensors(bodies[0 if taken.all() else 1], ())
        with parting(machine) as ways:
            for body, which in zip(bodies, (taken, ~taken)):
                ways.narrow(which)
                ways.leave(_TRUE, machine.run_on_tensors(body, ()))
                ways.widen()
        return ways.results()

    return routine


def _for(op: Operation) -> Routine:
    body, parting, ranks = prepare_region(op.regions[0]), _parting(op), _ranks(op.results)
    dtype = held_dtype(op.operands[0].type)

    def routine(machine: Machine, *operands: Tensor) -> Sequence[Tensor]:
        index, upper, step = (machine.use(bound).astype(np.int64) for bound in operands[:3])
        if step.min() < 1:
            raise ProgramError(f"the loop's step is {step.min()}, and must be positive")
        if (most := -((index - upper) // step).min()) > machine.limits.max_loop_steps:
            raise machine.limits.exceeded("max_loop_steps", f"the loop takes {most:,} steps")
        carried = operands[3:]
        with parting(machine) as ways, machine.loop() as next_iteration:
            while (stays := np.asarray(index < upper)).any():
                if not stays.all():
                    ways.leave(~stays, carried)
                    carried = tuple(_of(machine, stays, carried, ranks))
                    index, upper, step = (it[stays] if it.ndim else it for it in (index, upper, step))
                    ways.narrow(stays)
                next_iteration()
                carried = tuple(machine.run_on_tensors(body, [index.astype(dtype), *carried]))
                index = np.asarray(index + step)
            ways.leave(_TRUE, carried)
        return ways.results()

    return routine


def _while(op: Operation) -> Routine:
    (before, after), parting, ranks = map(prepare_region, op.regions), _parting(op), _ranks(op.results)

    def routine(machine: Machine, *carried: Tensor) -> Sequence[Tensor]:
        launch, last = launch_of(machine), None
        with parting(machine) as ways, machine.loop() as next_iteration:
            while True:
                next_iteration()
                if launch.is_in_order:
                    state = launch.changes, [peek(value).tobytes() for value in carried]
                    if state == last:
                        raise UnsupportedError(
                            "it waits for a later program, and these run one after another"
                        )
                    last = state
                condition, *values = machine.run_on_tensors(before, carried)
                if not (stays := machine.use(condition)).any():
                    ways.leave(_TRUE, values)
                    break
                if not stays.all():
                    ways.leave(~stays, values)
                    values = _of(machine, stays, values, ranks)
                    ways.narrow(stays)
                carried = tuple(machine.run_on_tensors(after, values))
        return ways.results()

    return routine


def _select(op: Operation) -> Primitive | Routine:
    """One condition may stand for a whole block."""
    if not (missing := block_rank(op.results[0].type) - block_rank(op.operands[0].type)):
        return SELECT

    def routine(machine: Machine, condition: Tensor, *arms: Tensor) -> Sequence[Tensor]:
        condition = move(machine, lambda array: array.reshape(array.shape + (1,) * missing), condition)
        return [machine.apply(SELECT, condition, *arms)]

    return routine


def _poison(op: Operation) -> Routine:
    type_, why = op.results[0].type, Diagnosis("a variable is used before it is set")
    zeros = np.zeros((1,) if is_window(type_) else shape_of(type_), held_dtype(type_))
    return lambda machine: [unless_unset(machine, zeros, _TRUE, why)]


def _division(divide: Primitive) -> Routine:
    """A GPU does not trap, so a division by 0 in a lane that is dropped does no harm."""
    why = Diagnosis("an integer is divided by 0")

    def routine(machine: Machine, lhs: Tensor, rhs: Tensor) -> Sequence[Tensor]:
        if compact(peek(rhs)).all():
            return [machine.apply(divide, lhs, rhs)]
        is_zero = np.asarray(peek(rhs) == 0)
        result = machine.apply(divide, lhs, machine.apply(SELECT, is_zero, np.ones((), rhs.dtype), rhs))
        return [unless_unset(machine, result, is_zero, why)]

    return routine
