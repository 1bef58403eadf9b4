"""Runs a structured op, a scalar body in a nest of loops, as whole-array operations."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter, mul

import ml_dtypes
import numpy as np
from xdsl.ir import Block, Operation, SSAValue
from xdsl.ir.affine import AffineMap

from nanpass.errors import UnsupportedError
from nanpass.interpreter.body import Body, prepare_fragment
from nanpass.interpreter.kernels.buffers import contents, delivered, new_buffer
from nanpass.interpreter.kernels.contraction import align, contraction
from nanpass.interpreter.kernels.indexing_maps import Indexing, loop_sizes
from nanpass.interpreter.kernels.reduction import Fold
from nanpass.interpreter.lanes import broadcast, move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.rows import function_of
from nanpass.interpreter.values import Shaped, Tensor, Value
from nanpass.ir.extract import values_read
from nanpass.ir.ops import op_name
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import is_float
from nanpass.semantics.arithmetic import ADD, MULTIPLY

# The most products that are written out in order to tell an overflowing product from an overflowing sum.
_MOST_PRODUCTS = 1 << 24


def loop_index(machine: Machine, nest: Operation, loop: int) -> Tensor:
    """The index of a loop of the running nest: an array over all iterations, or one iteration's."""
    return np.asarray(machine.state[nest](loop), np.int64)


class LoopNest:
    """The routine of a structured op. Its last `outputs` operands are its outputs."""

    def __init__(self, op: Operation, maps: Sequence[AffineMap], outputs: int) -> None:
        self.op, self.block = op, op.regions[0].block
        self.indexings = [Indexing(map_) for map_ in maps]
        self.inputs = len(op.operands) - outputs
        *self.ops, terminator = self.block.ops
        self.yielded = tuple(terminator.operands)
        if len(maps) != len(op.operands) or len(self.yielded) != outputs:
            raise UnsupportedError(
                "the op needs one indexing map an operand, and one yielded value an output"
            )
        self.body = prepare_fragment(self.block.args, self.ops, self.yielded)
        self.reducer: _Reducer | None = None

    def __call__(self, machine: Machine, *operands: Shaped) -> Sequence[Value]:
        shapes = [x.shape if i.map.results else () for x, i in zip(operands, self.indexings)]
        sizes = loop_sizes(self.indexings, shapes)
        outputs = operands[self.inputs :]
        if 0 in sizes:
            return outputs[: len(self.op.results)]
        layouts = [i.permuted_loops(x.shape) for x, i in zip(outputs, self.indexings[self.inputs :])]
        orders = [layout for layout in layouts if layout is not None]
        if self.body.lanewise and len(orders) == len(outputs) and len(set(map(frozenset, orders))) == 1:
            results = self._whole(machine, operands, sizes, orders)
        else:
            results = self._pointwise(machine, operands, sizes)
        return delivered(machine, outputs, results)

    def _whole(
        self, machine: Machine, operands: Sequence[Shaped], sizes: tuple[int, ...], orders: list[list[int]]
    ) -> list[Tensor]:
        loops = range(len(sizes))
        kept = sorted(orders[0])
        machine.state[self.op] = lambda loop: align(np.arange(sizes[loop]), [loop], loops)
        views = self._views(machine, operands, sizes)
        if len(kept) == len(sizes):
            results = machine.run_on_tensors(self.body, views)
        else:
            self.reducer = self.reducer or _Reducer(
                self.block, self.inputs, op_name(self.op) == "linalg.generic"
            )
            shape = [sizes[loop] for loop in kept]
            starts = [
                move(
                    machine, lambda x, i=indexing: i.view(x, sizes).reshape(shape), contents(machine, output)
                )
                for output, indexing in zip(operands[self.inputs :], self.indexings[self.inputs :])
            ]
            results = self.reducer(machine, views[: self.inputs], starts, sizes, kept)

        def lay_out(array: np.ndarray, order: list[int], shape: tuple[int, ...]) -> np.ndarray:
            whole = np.broadcast_to(array, [sizes[loop] for loop in kept])
            return align(whole, kept, order).reshape(shape)

        return [
            result
            if order == kept and result.shape == output.shape and output.ndim == len(kept)
            else move(machine, partial(lay_out, order=order, shape=output.shape), result)
            for result, order, output in zip(results, orders, operands[self.inputs :])
        ]

    def _views(
        self, machine: Machine, operands: Sequence[Shaped], sizes: tuple[int, ...]
    ) -> list[Tensor | None]:
        # An operand given twice has one view, so that `x != x` is still seen to be a test.
        views: dict[tuple[int, AffineMap], Tensor] = {}
        used = list(zip(self.block.args, operands, self.indexings))
        for argument, operand, indexing in used:
            if argument.first_use is not None and (id(operand), indexing.map) not in views:
                value = contents(machine, operand)
                if indexing.map.results and indexing.loops != list(range(len(sizes))):
                    value = move(machine, partial(indexing.view, sizes=sizes), value)
                views[id(operand), indexing.map] = value
        return [views.get((id(operand), indexing.map)) for _, operand, indexing in used]

    def _pointwise(
        self, machine: Machine, operands: Sequence[Shaped], sizes: tuple[int, ...]
    ) -> list[Tensor]:
        """For bodies with control flow or stores, and outputs that no permutation of the loops describes."""
        inputs = [contents(machine, operand) for operand in operands[: self.inputs]]
        buffers = [new_buffer(machine, contents(machine, output)) for output in operands[self.inputs :]]
        with machine.loop() as next_iteration:
            for point in np.ndindex(sizes):
                next_iteration()
                machine.state[self.op] = point.__getitem__
                indices = [i.index(point, x.shape) for i, x in zip(self.indexings, operands)]
                places = [sum(map(mul, at, b.strides)) for at, b in zip(indices[self.inputs :], buffers)]
                arguments = [move(machine, itemgetter(at), value) for at, value in zip(indices, inputs)]
                arguments += [machine.read(buffer.storage, place) for buffer, place in zip(buffers, places)]
                results = machine.run_on_tensors(self.body, arguments[: len(self.block.args)])
                for buffer, place, result in zip(buffers, places, results):
                    machine.write(buffer.storage, place, result)
        return [machine.load(buffer) for buffer in buffers]


class _Reducer:
    """Splits a body into the part that needs no accumulator, which runs once on whole arrays, and a fold."""

    def __init__(self, block: Block, inputs: int, shows_body: bool) -> None:
        *ops, terminator = block.ops
        arguments, accumulators = block.args[:inputs], block.args[inputs:]
        accumulated: set[SSAValue] = set(accumulators)
        mapping: list[Operation] = []
        folding: list[Operation] = []
        for op in ops:
            if accumulated.isdisjoint(values_read(op)):
                mapping.append(op)
            else:
                folding.append(op)
                accumulated.update(op.results)
        read = dict.fromkeys(value for op in (*folding, terminator) for value in values_read(op))
        mapped = {*arguments, *(result for op in mapping for result in op.results)}
        elements = [value for value in read if value in mapped]
        self.map = prepare_fragment(arguments, mapping, elements)
        self.fold = Fold(accumulators, elements, folding, terminator.operands)
        self.shows_body = shows_body

        self.factors: Body | None = None
        product = elements[0].owner if self.fold.function is ADD else None
        is_product = isinstance(product, Operation) and function_of(product) is MULTIPLY
        if is_product and product in mapping and elements[0].has_one_use():
            assert isinstance(product, Operation)
            others = [op for op in mapping if op is not product]
            self.factors = prepare_fragment(arguments, others, product.operands)

    def __call__(
        self,
        machine: Machine,
        inputs: Sequence[Value],
        starts: list[Tensor],
        sizes: tuple[int, ...],
        kept: list[int],
    ) -> Sequence[Tensor]:
        if self.factors is not None:
            lhs, rhs = machine.run_on_tensors(self.factors, inputs)
            if not (
                self.shows_body and np.prod(sizes) <= _MOST_PRODUCTS and _may_overflow(machine, lhs, rhs)
            ):
                return self._contract(machine, lhs, rhs, starts[0], sizes, kept)
        axes = [loop for loop in range(len(sizes)) if loop not in kept]
        elements = [
            broadcast(machine, element, sizes) for element in machine.run_on_tensors(self.map, inputs)
        ]
        return self.fold(machine, elements or [np.broadcast_to(False, sizes)], starts, axes)

    def _contract(
        self,
        machine: Machine,
        lhs: Tensor,
        rhs: Tensor,
        start: Tensor,
        sizes: tuple[int, ...],
        kept: list[int],
    ) -> Sequence[Tensor]:
        def loops_of(value: Tensor) -> list[int]:
            return [loop for loop, size in enumerate(value.shape) if size > 1]

        right = loops_of(rhs)
        left = [loop for loop in range(len(sizes)) if loop in loops_of(lhs) or loop not in right]

        def squeeze(array: np.ndarray, loops: list[int]) -> np.ndarray:
            shape = [size if loop in loops else 1 for loop, size in enumerate(sizes)]
            return np.broadcast_to(array, shape).reshape([sizes[loop] for loop in loops])

        factors = [
            move(machine, partial(squeeze, loops=loops), x) for x, loops in ((lhs, left), (rhs, right))
        ]
        (total,) = self.fold.run_as_combiner(machine, contraction(left, right, kept, start.dtype), *factors)
        return machine.run_on_tensors(self.fold.body, [start, total])


def _may_overflow(machine: Machine, lhs: Tensor, rhs: Tensor) -> bool:
    if not is_float(lhs.dtype):
        return False
    peaks = [float(np.abs(widen(compact(machine.sample(factor)))).max()) for factor in (lhs, rhs)]
    return bool(np.isfinite(peaks).all()) and peaks[0] * peaks[1] > float(ml_dtypes.finfo(lhs.dtype).max)
