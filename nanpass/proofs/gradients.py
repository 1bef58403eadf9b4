"""One run on a tape, and the gradient of any element in it by the bounded inputs."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import BlockArgument

from nanpass.interpreter.kernels.contraction import align, contraction
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.parameters import Parameters
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.run import Run
from nanpass.interpreter.values import Annotated, Tensor, Value, peek
from nanpass.origins.sites import Site
from nanpass.proofs.hazards import Hazard
from nanpass.scalars.conversion import as_double
from nanpass.scalars.elements import FLOATS, Array
from nanpass.semantics.arithmetic import ADD, DIVIDE, MULTIPLY, SUBTRACT
from nanpass.semantics.roles import Role

_MOST_STEPS, _MOST_BYTES = 20_000, 1 << 30


class Taped(Annotated):
    """It depends on a bounded input."""

    __slots__ = ()


class Entry(NamedTuple):
    primitive: Primitive
    operands: Sequence[Tensor]
    results: Sequence[Tensor]


class GradientTape(Machine):
    def __init__(self, run: Run, free: Collection[int], hazard: Hazard, tick: Callable[[], None]) -> None:
        super().__init__(run)
        self._free, self._hazard, self._tick = free, hazard, tick
        self._parameters = iter(Parameters(self.program.entry).all)
        self._entries: list[Entry] = []
        self._bytes = 0
        self._inputs: dict[int, Taped] = {}
        self.visits: list[Entry] = []
        """The runs of the hazard's primitive."""

    def argument(self, parameter: BlockArgument, value: Value) -> Value:
        if isinstance(value, tuple):
            return tuple(self.argument(parameter, part) for part in value)
        if isinstance(value, np.ndarray) and (position := next(self._parameters).position) in self._free:
            self._inputs[position] = value = Taped(value)
        return value

    def apply_many(self, primitive: Primitive, *operands: Tensor) -> Sequence[Tensor]:
        self._tick()
        arrays = list(map(peek, operands))
        results: Sequence[Tensor] = self.compute(primitive, arrays)
        is_full = len(self._entries) > _MOST_STEPS or self._bytes > _MOST_BYTES
        if is_full or not any(isinstance(operand, Taped) for operand in operands):
            return results
        has_definition = primitive.definition is not None and not self.is_inside_itself()
        if has_definition and (definition := primitive.definition(arrays, results)):  # type: ignore[misc, arg-type]
            inside = self.run_expansion(definition, operands)
            return [inside.get(at, result) for at, result in enumerate(results)]
        entry = Entry(primitive, operands, [Taped(peek(result)) for result in results])
        self._entries.append(entry)
        self._bytes += sum(peek(result).nbytes for result in results) * (primitive.role is not Role.MOVE)
        wanted = self._hazard.primitive
        is_like = wanted is not None and (primitive.role, primitive.function) == (
            wanted.role,
            wanted.function,
        )
        if is_like and Site.running(self) == self._hazard.site:
            self.visits.append(entry)
        return entry.results

    def gradient(self, value: Tensor, element: int) -> dict[int, Array]:
        """By position. What has no derivative counts as 0."""
        seed = np.zeros(value.shape)
        seed.flat[element] = 1
        gradients: dict[int, Any] = {id(value): seed}
        for primitive, operands, results in reversed(self._entries):
            for at, result in enumerate(results):
                if (outer := gradients.pop(id(result), None)) is None or not outer.any():
                    continue
                self._tick()
                for operand, inner in _pulled_back(primitive, operands, peek(result), at, outer):
                    inner = np.nan_to_num(
                        _summed_to(np.asarray(inner), operand.shape), posinf=1e150, neginf=-1e150
                    )
                    gradients[id(operand)] = gradients.get(id(operand), 0) + inner
        return {at: gradients.get(id(it), np.zeros(it.shape)) for at, it in self._inputs.items()}


def _summed_to(array: Array, shape: tuple[int, ...]) -> Array:
    array = np.broadcast_to(array, np.broadcast_shapes(array.shape, shape))
    extra = array.ndim - len(shape)
    axes = [axis for axis in range(array.ndim) if axis < extra or shape[axis - extra] < array.shape[axis]]
    return np.asarray(array.sum(tuple(axes))).reshape(shape) if axes else array


def _pulled_back(
    primitive: Primitive, operands: Sequence[Tensor], result: Array, at: int, outer: Array
) -> Iterator[tuple[Tensor, Any]]:
    arrays, role = list(map(peek, operands)), primitive.role
    if any(array.dtype.kind == "c" for array in (*arrays, result)):
        return
    wanted = [
        it
        for it, operand in enumerate(operands)
        if isinstance(operand, Taped) and it not in primitive.indices
    ]
    if primitive.pullback is not None:
        wide = [as_double(array) if array.dtype.kind not in "biu" else array for array in arrays]
        found = primitive.pullback(wide, at, np.array(outer))
        yield from ((operands[it], found[it]) for it in wanted if found[it] is not None)
        return
    for position in wanted:
        inner = None
        if role is Role.MOVE or (role is Role.SORT and not position):
            inner = _through_move(primitive, arrays, position, outer)
        elif role is Role.CONTRACT and primitive.labels is not None:
            *labels, out = primitive.labels
            own, other = labels[position], labels[1 - position]
            shared = [label for label in own if label in out or label in other]
            product = contraction(out, other, shared, FLOATS["f64"])
            inner = align(product.kernel(outer, as_double(arrays[1 - position])), shared, own)
        elif role is Role.REDUCE and primitive.axes is not None and at not in primitive.ranks:
            inner = _through_reduction(primitive, arrays[position], result, outer, position)
        elif role.is_elementwise:
            slope = _slope(primitive, [as_double(array) for array in arrays], as_double(result), position)
            inner = np.where(outer == 0, 0, outer * slope)
        if inner is not None:
            yield operands[position], inner


def _through_move(primitive: Primitive, arrays: Sequence[Array], position: int, outer: Array) -> Array:
    numbered = [
        array if at in primitive.indices else np.zeros(array.shape) for at, array in enumerate(arrays)
    ]
    own = arrays[position]
    numbered[position] = np.arange(1.0, own.size + 1).reshape(own.shape)
    numbers = np.asarray(primitive.kernel(*numbered)).astype(np.intp).ravel()
    return np.bincount(numbers, outer.ravel(), own.size + 1)[1:].reshape(own.shape)


def _through_reduction(
    primitive: Primitive, operand: Array, result: Array, outer: Array, position: int
) -> Any:
    def spread_out(array: Array) -> Array:
        is_start = position >= (len(primitive.picked) or 1)
        return (
            array if is_start or array.ndim == operand.ndim else np.expand_dims(array, primitive.axes or ())
        )

    values, results, outer = as_double(operand), spread_out(as_double(result)), spread_out(outer)
    if primitive.picks:
        return outer * (values == results)
    if primitive.function is MULTIPLY:
        return outer * results / values
    return outer * (result.size / operand.size if primitive.averages else 1)


def _slope(primitive: Primitive, values: Sequence[Array], result: Array, position: int) -> Any:
    function, role, own = primitive.function, primitive.role, values[position]
    if role is Role.CAST:
        return 1
    if role is Role.SELECT:
        return 0 if not position else (values[0] != 0) == (position == 1)
    if role is Role.PICK:  # a little gets through, so that a search finds its way out of a flat stretch
        return np.where(own == result, 1, 1e-9)
    if function is None or role in (Role.TEST, Role.LOGIC):
        return 0
    if function.is_one_of(ADD, SUBTRACT):
        return -1 if position and function.is_one_of(SUBTRACT) else 1
    if function.is_one_of(MULTIPLY, DIVIDE) and len(values) == 2:
        if function.is_one_of(MULTIPLY):
            return values[1 - position]
        return -values[0] / values[1] ** 2 if position else 1 / values[1]
    is_steep = function.poles is not None or function.domain is not None
    step = 1e-5 * np.maximum(np.abs(own), 1e-100 if is_steep else 1e-2)
    below, here, above = (
        np.asarray(function.kernel(*values[:position], np.asarray(own + shift), *values[position + 1 :]))
        for shift in (-step, 0, step)
    )
    return np.where(np.isfinite(above), above - here, here - below) / step
