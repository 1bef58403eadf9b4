"""The evaluator. All data passes through the methods under "Data", which an analysis overrides."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
from xdsl.dialects.builtin import MemRefType, SymbolRefAttr
from xdsl.ir import BlockArgument, Operation, SSAValue

from nanpass.errors import LimitError, NanpassError, ProgramError, UnsupportedError
from nanpass.interpreter.body import MALFORMED, Body, Step
from nanpass.interpreter.callbacks import Callbacks
from nanpass.interpreter.jumps import Jump
from nanpass.interpreter.parameters import is_writable
from nanpass.interpreter.primitives import Expansion, Primitive
from nanpass.interpreter.races import RaceDetector
from nanpass.interpreter.run import Run
from nanpass.interpreter.subnormals import flushing
from nanpass.interpreter.values import (
    Annotated,
    Lifetime,
    MemRef,
    Shaped,
    Storage,
    Tensor,
    Value,
    as_stored,
    bare,
    peek,
)
from nanpass.ir.functions import signature
from nanpass.ir.locations import describe, locate
from nanpass.ir.ops import op_name
from nanpass.scalars.elements import Array, DType
from nanpass.semantics.problems import Diagnosis, Problem

_LOOPS_IN_A_RUN = 10
_DEEPEST_EXPANSION = 5
_STACK = "memory that is on the stack"
_RETURNED = "`alloca` gave to a function, and that lasts only until it returns"


class Position(NamedTuple):
    """How far one device has come."""

    step: Step
    frame: dict[int, Value]
    calls: tuple[Operation, ...]
    iterations: tuple[int, ...]
    device: int | None


class Loop(NamedTuple):
    test: Callable[[Sequence[Value]], Sequence[Value]]
    """Given the carried values: the condition, and then the values for `advance` or the loop's results."""
    advance: Callable[[Sequence[Value]], Sequence[Value]]
    """Gives the next carried values."""


class Machine:
    step: Step
    """The op that is running."""

    def __init__(self, run: Run) -> None:
        self.settings, self.program, self.limits = run, run.program, run.program.limits
        self.flush_subnormals, self.stops_at_checks = run.flush_subnormals, run.stops_at_checks
        self.output, self.observers = run.output, run.observers
        self.calls: tuple[Operation, ...] = ()
        self.iterations: list[int] = []
        """For each loop that is running, outermost first, its count from 0."""
        self.device: int | None = None
        """The device whose part of the program is running, where there are several."""
        self.programs: Array | None = None
        """In a Triton kernel: the position in the grid of each program that is running. A value in which they
        differ has one more axis than its type, in front. It is empty where no axis stands for them."""
        self.state: dict[Any, Any] = {}
        """What tables keep for the length of a run: globals, a random generator."""
        self.frame: dict[int, Value] = {}
        self.memref_arguments: dict[int, MemRef] = {}
        self.stack = Lifetime(_STACK)
        """Of what the running function gets from `alloca`."""
        self._races: tuple[RaceDetector, ...] = ()
        self._steps = itertools.count()

    @cached_property
    def callbacks(self) -> Callbacks:
        return self.settings.callbacks.again()

    # Data

    def apply(self, primitive: Primitive, *operands: Tensor) -> Tensor:
        """Runs a primitive that has one result."""
        return self.apply_many(primitive, *operands)[0]

    def apply_many(self, primitive: Primitive, *operands: Tensor) -> Sequence[Tensor]:
        return self.compute(primitive, cast(Sequence[Array], operands))  # only a subclass annotates

    def compute(self, primitive: Primitive, arrays: Sequence[Array]) -> tuple[Array, ...]:
        kernel = flushing(primitive) if self.flush_subnormals else primitive.kernel
        result = kernel(*arrays)
        return tuple(map(np.asarray, result)) if isinstance(result, tuple) else (np.asarray(result),)

    def expand(
        self, primitive: Primitive, operands: Sequence[Tensor], results: Sequence[Array]
    ) -> dict[int, Tensor]:
        """Runs the primitive's expansion, if it has one, as a function that the running op calls.

        Gives the results that it computes, by position. They may differ from `results` by rounding.
        """
        is_too_deep = len(self.calls) >= _DEEPEST_EXPANSION or self.is_inside_itself()
        if primitive.expansion is None or is_too_deep:
            return {}
        expansion = primitive.expansion(list(map(peek, operands)), results)
        return {} if expansion is None else self.run_expansion(expansion, operands)

    def is_inside_itself(self) -> bool:
        """Whether the running op is in the expansion of one of its own name."""
        return op_name(self.step.op) in map(op_name, self.calls)

    def run_expansion(self, expansion: Expansion, operands: Sequence[Tensor]) -> dict[int, Tensor]:
        outer = self.calls, self.frame, self.observers
        self.calls, self.frame = (*self.calls, self.step.op), {}
        self.observers = ()  # its ops are not the program's
        try:
            return dict(zip(expansion.positions, self.run_on_tensors(expansion.body, operands)))
        finally:
            self.calls, self.frame, self.observers = outer

    def argument(self, parameter: BlockArgument, value: Value) -> Value:
        """One of the entry's arguments, as this machine holds it."""
        return value

    def use(self, value: Tensor) -> Array:
        """The bare array of a value that decides a branch, a position or a size."""
        return peek(value)

    def knows(self, value: Tensor) -> bool:
        """False if the value stands for many arrays, as in a proof. `use` and `peek` then raise."""
        return True

    def sample(self, value: Tensor) -> Array:
        """An array that the value stands for. What is chosen by it must make no difference to a proof."""
        return peek(value)

    def scanned(self, value: Tensor) -> Array:
        """The bare array of a value that is only searched for NaN and inf."""
        return peek(value)

    def branch(self, selector: Tensor, arm: Callable[[int], Sequence[Value]]) -> Sequence[Value]:
        """`arm` runs the region that a value of the selector picks."""
        return self.chosen_by(selector, arm(int(self.use(selector).item())))

    def take_over(self, loop: Loop, carried: Sequence[Value]) -> Sequence[Value] | None:
        """The loop's results, if this machine has its own way to them."""
        return None

    def chosen_by(self, condition: Tensor, results: Sequence[Value]) -> Sequence[Value]:
        """The results of a branch, which has run because of `condition`."""
        return results

    def restored(self, value: Tensor, jump: Jump, position: int, array: Array) -> Tensor:
        """What takes the place of a loop's carried value at a jump. `array` is the compiled run's."""
        return array

    def read(self, storage: Storage, positions: Array | int) -> Tensor:
        if storage.lifetime.end is not None:
            raise ProgramError(f"it reads memory that {storage.lifetime.end}")
        for detector in self._races:
            detector.read(storage, positions)
        return np.array(storage.data[positions])

    def write(self, storage: Storage, positions: Array | int, value: Tensor) -> None:
        if not self.may_write_freely(storage):
            self._check_write(storage, positions, peek(value))
        storage.data[positions] = peek(value)

    def may_write_freely(self, storage: Storage) -> bool:
        return storage.lifetime.end is None and storage.read_only is None and not self._races

    def _check_write(self, storage: Storage, positions: Array | int, array: Array) -> None:
        if storage.lifetime.end is not None:
            raise ProgramError(f"it writes to memory that {storage.lifetime.end}")
        if storage.read_only is not None and np.size(positions):
            raise ProgramError(f"it writes to {storage.read_only}")
        for detector in self._races:
            detector.write(storage, positions, array)

    def free(self, storage: Storage) -> None:
        lifetime = storage.lifetime
        if lifetime.end is not None:
            raise ProgramError(f"it frees memory that {lifetime.end}")
        if (what := lifetime.not_freeable or storage.read_only) is not None:
            raise ProgramError(f"it frees {what}")
        lifetime.end = f"{describe(self.step.op)} has already freed"

    def load(self, memref: MemRef) -> Tensor:
        """A copy of all that the memref holds."""
        return self.read(memref.storage, memref.positions())

    def store(self, memref: MemRef, value: Tensor) -> None:
        self.write(memref.storage, memref.positions(), value)

    def fail_check(self, error: ProgramError, value: Shaped) -> None:
        """A check on `value` failed. This returns if the machine means to go on."""
        if self.stops_at_checks:
            raise error

    def stray(self, diagnosis: Diagnosis, lanes: Array, dtype: DType) -> None:
        """These lanes of the running op access memory that is not theirs. The machine may go on."""
        if self.stops_at_checks and diagnosis.problem is not Problem.RACE:
            raise ProgramError(diagnosis.message)

    def untraced(self) -> "Machine":
        """A machine for bare arrays that sees this one's values, for running a body inside a kernel."""
        machine = Machine(self.settings)
        machine.observers, machine.stops_at_checks = (), True
        machine.frame, machine.calls, machine.step = _BareFrame(self.frame), self.calls, self.step
        machine.state, machine._steps = self.state, self._steps
        machine.device, machine.callbacks = self.device, self.callbacks
        return machine

    # Control

    def position(self) -> Position:
        return Position(self.step, self.frame, self.calls, tuple(self.iterations), self.device)

    def running_iterations(self) -> tuple[int, ...]:
        """Without the loops that have not begun their first step."""
        iterations = tuple(self.iterations)
        return tuple(count for count in iterations if count >= 0) if -1 in iterations else iterations

    def go_to(self, position: Position) -> None:
        self.step, self.frame, self.calls, iterations, self.device = position
        self.iterations = list(iterations)

    def interrupt(self) -> None:
        """From another thread: ends the run at its next call or iteration."""
        self._steps = itertools.count(_LOOPS_IN_A_RUN * self.limits.max_loop_steps)

    def value_of(self, ssa_value: SSAValue) -> Value:
        """A value from around the running op."""
        return self.frame[id(ssa_value)]

    def run(self, body: Body, arguments: Sequence[Value]) -> Sequence[Value]:
        """Runs a region of the running op, which sees the values around it."""
        owner = getattr(self, "step", None)
        results = self._run_block(body, arguments)
        if body.successors:
            with self.loop() as next_iteration:
                visited = {body}
                while body.successors:
                    body = body.successors[int(cast(Array, results[0]))]
                    if body in visited:
                        visited.clear()
                        next_iteration()
                    visited.add(body)
                    results = self._run_block(body, results[1:])
        if owner is not None:
            self.step = owner
        return results

    def run_on_tensors(self, body: Body, arguments: Sequence[Value]) -> Sequence[Tensor]:
        """As `run`, for a region that gives scalars or tensors, such as a scalar body."""
        return cast(Sequence[Tensor], self.run(body, arguments))

    def call(self, callee: SymbolRefAttr | str, arguments: Sequence[Value]) -> Sequence[Value]:
        function = self.program.symbols.lookup(self.step.op, callee)
        if function is None or function not in self.program.functions:
            raise UnsupportedError(f"the function {callee} has no body in this module")
        if len(self.calls) >= self.limits.max_call_depth:
            raise self.limits.exceeded("max_call_depth", "calls nest too deeply")
        self._count_step()
        calls, frame = self.calls, self.frame
        self.calls, self.frame = (*calls, self.step.op), {}
        stack, self.stack = self.stack, Lifetime(_STACK)  # a `with` would slow each call
        try:
            return self.run(self.program.functions[function], arguments)
        finally:
            self.stack.end = _RETURNED
            self.calls, self.frame, self.stack = calls, frame, stack

    @contextmanager
    def own_stack(self) -> Iterator[None]:
        stack, self.stack, op = self.stack, Lifetime(_STACK), self.step.op
        try:
            yield
        finally:
            self.stack.end, self.stack = f"was on the stack of {describe(op)}, which has ended", stack

    @contextmanager
    def parallel_loop(self) -> Iterator[Callable[[], None]]:
        """As `loop`, for one whose iterations must not depend on each other."""
        detector = RaceDetector(self.step.op)
        with self.loop() as next_iteration, self._detecting((*self._races, detector)):

            def next_in_parallel() -> None:
                detector.iteration += 1
                next_iteration()

            yield next_in_parallel

    def without_races(self) -> AbstractContextManager[None]:
        """For an access that is atomic, or is not the program's own."""
        return self._detecting(())

    @contextmanager
    def _detecting(self, races: tuple[RaceDetector, ...]) -> Iterator[None]:
        before, self._races = self._races, races
        try:
            yield
        finally:
            self._races = before

    @contextmanager
    def loop(self) -> Iterator[Callable[[], None]]:
        """Gives a function to call as each iteration of the running op begins."""
        depth, begun = len(self.iterations), itertools.count()

        def next_iteration() -> None:
            if next(begun) >= self.limits.max_loop_steps:
                raise self.limits.exceeded("max_loop_steps", "the loop takes too many steps")
            self._count_step()
            self.iterations[depth] += 1

        self.iterations.append(-1)
        try:
            yield next_iteration
        finally:
            del self.iterations[depth:]

    def jump(self, jump: Jump, carried: Sequence[Value]) -> Sequence[Value]:
        """Makes the innermost loop go on from another state."""
        self.iterations[-1] = jump.end - 1
        values = list(carried)
        for position, array in jump.state.items():
            value = cast(Tensor, values[position])
            values[position] = self.restored(
                value, jump, position, as_stored(array, value.shape, value.dtype)
            )
        return values

    def _count_step(self) -> None:
        """Nested loops, and calls that fan out, multiply what each is allowed."""
        if next(self._steps) >= _LOOPS_IN_A_RUN * self.limits.max_loop_steps:
            what = (
                f"all loops and calls together take over {_LOOPS_IN_A_RUN} times the steps that one loop may"
            )
            raise self.limits.exceeded("max_loop_steps", what)

    def execute(self) -> tuple[Tensor, ...]:
        """Runs the program. A memref argument is a copy of its array, and a memref result is read out."""
        entry = self.program.entry
        parameters = zip(entry.regions[0].blocks[0].args, self.settings.arguments, strict=True)
        values = [self.argument(parameter, value) for parameter, value in parameters]
        for position, (type_, given) in enumerate(zip(signature(entry).inputs, values)):
            if isinstance(type_, MemRefType) and isinstance(given, np.ndarray | Annotated):
                values[position] = buffer = MemRef.allocate(given.shape, given.dtype)
                self.store(buffer, given)
                if not is_writable(entry.regions[0].blocks[0].args[position]):
                    buffer.storage.read_only = f"argument {position}, which is not writable"
        self.memref_arguments = {at: value for at, value in enumerate(values) if isinstance(value, MemRef)}
        try:
            with np.errstate(all="ignore"):
                results = self.run(self.program.functions[entry], values)
        except RecursionError:
            raise LimitError(
                "calls and regions nest more deeply than Python's recursion limit allows"
            ) from None
        self.stack.end = _RETURNED
        return tuple(self._flatten(results))

    def living_arguments(self) -> dict[int, MemRef]:
        """The memref arguments that have not been freed."""
        return {at: it for at, it in self.memref_arguments.items() if it.storage.lifetime.end is None}

    def _flatten(self, results: Sequence[Value]) -> Iterator[Tensor]:
        for result in results:
            if isinstance(result, tuple):
                yield from self._flatten(result)
            elif isinstance(result, SymbolRefAttr):
                raise UnsupportedError(
                    f"the entry returns the function {result}, which no array can stand for"
                )
            elif isinstance(result, MemRef) and result.storage.lifetime.end is not None:
                raise locate(
                    ProgramError(f"it returns memory that {result.storage.lifetime.end}"), self.step.op
                )
            elif result is not None:
                yield self.load(result) if isinstance(result, MemRef) else result

    def _run_block(self, body: Body, arguments: Sequence[Value]) -> Sequence[Value]:
        frame, observers = self.frame, self.observers
        frame.update(zip(body.inputs, arguments, strict=True))
        results: Sequence[Value] = ()
        for step in body.steps:
            self.step = step
            try:
                operands: list[Any] = [frame[operand] for operand in step.operands]  # of the op's types
                if isinstance(step.action, Primitive):
                    results = self.apply_many(step.action, *operands)
                else:
                    results = step.action(self, *operands)
            except MemoryError as error:
                raise locate(LimitError(f"out of memory ({error})"), step.op) from None
            except (NanpassError, *MALFORMED) as error:
                raise locate(error, step.op) from (
                    error.__cause__ if isinstance(error, NanpassError) else error
                )
            frame.update(zip(step.results, results))
            if observers and step.results:
                for observer in observers:
                    observer(step.op, self.calls, operands, results)
            for value in step.frees:
                frame.pop(value, None)
        return results if body.outputs is None else [frame[output] for output in body.outputs]


class _BareFrame(dict[int, Value]):
    def __init__(self, outer: dict[int, Value]) -> None:
        self.outer = outer

    def __missing__(self, key: int) -> Value:
        return bare(self.outer[key])
