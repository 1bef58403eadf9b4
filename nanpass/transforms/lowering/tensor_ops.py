"""Rewrites every op of the dialect but the checks into linalg, arith, math and tensor."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from xdsl.dialects.builtin import f8E8M0FNU, f32, f64, i1
from xdsl.ir import Attribute, Operation, SSAValue

from nanpass.dialects.casts import MxDequantizeOp, MxQuantizeOp
from nanpass.dialects.constants import ConstantOp, FillOp, ScalarAttr
from nanpass.dialects.expectations import ExpectCloseOp
from nanpass.dialects.kinds import Kind, kind_of
from nanpass.dialects.syntax import NanpassOp
from nanpass.dialects.tensors import BroadcastOp, MatmulOp, ReduceOp, ReshapeOp, TransposeOp
from nanpass.ir.attributes import decode
from nanpass.ir.constants import from_array
from nanpass.ir.types import dtype_of, element_type, shape_of, with_element
from nanpass.transforms.lowering.conditions import flag_op
from nanpass.transforms.lowering.dialect_conversions import convert, widened
from nanpass.transforms.lowering.dialect_elementwise import RULES, is_far, stock_name
from nanpass.transforms.lowering.dialect_lanes import Lanes, signless
from nanpass.transforms.lowering.dialect_loops import Size, Tensors
from nanpass.transforms.lowering.dialect_small_floats import encode_e8m0
from nanpass.transforms.lowering.dialect_stablehlo import lower_to_stablehlo
from nanpass.transforms.lowering.emitter import Emitter
from nanpass.transforms.lowering.scopes import is_stablehlo, modules

_COMBINERS = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum", "any": "or", "all": "and"}


def lower_tensor_ops(root: Operation) -> None:
    """An `expect_close` becomes a `flag_op`, which is lowered with the checks."""
    for _, ops in modules(root):
        own = [op for op in ops if isinstance(op, NanpassOp | ConstantOp)]
        if own and is_stablehlo(ops):
            lower_to_stablehlo(own)
        for op in own:
            if op.parent is not None:
                tensors = Tensors(Emitter.before(op))
                lower = _LOWERINGS.get(type(op), _reduce if isinstance(op, ReduceOp) else _elementwise)
                for old, new in zip(op.results, lower(tensors, op), strict=True):
                    old.replace_all_uses_with(_as_type(tensors, new, old.type))
                op.parent.erase_op(op)


def _as_type(tensors: Tensors, value: SSAValue, type_: Attribute) -> SSAValue:
    return tensors.cast(tensors.convert(value, element_type(type_)), type_)


def _accumulator(type_: Attribute) -> Attribute:
    element = element_type(type_)
    return signless(element) if kind_of(element) != Kind.FLOAT else f64 if element == f64 else f32


def _result_sizes(op: FillOp | ReshapeOp | BroadcastOp) -> list[Size]:
    dynamic = iter(op.sizes)
    return [size if size >= 0 else next(dynamic) for size in shape_of(op.result.type)]


def _elementwise(tensors: Tensors, op: Operation) -> Sequence[SSAValue]:
    rule = RULES[op.name.removeprefix("nanpass.")]
    return [
        tensors.map(op.operands, element_type(op.results[0].type), lambda lanes, *xs: rule(lanes, op, *xs))
    ]


def _constant(tensors: Tensors, op: ConstantOp) -> Sequence[SSAValue]:
    type_, value = with_element(op.result.type, signless(element_type(op.result.type))), op.value
    if isinstance(value, ScalarAttr) or type_ != op.result.type:
        value = from_array(op.array.view(dtype_of(type_)), type_)
    return [tensors.emitter.value("arith.constant", [], type_, value=value)]


def _matmul(tensors: Tensors, op: MatmulOp) -> Sequence[SSAValue]:
    element, kind = _accumulator(op.result.type), kind_of(op.result.type)
    *batch, m, n, k = range(len(shape_of(op.result.type)) + 1)
    sizes = [*(tensors.size(op.lhs, axis) for axis in (*batch, m)), tensors.size(op.rhs, n)]
    lhs, rhs = (tensors.convert(operand, element) for operand in op.operands)

    def body(lanes: Lanes, a: SSAValue, b: SSAValue, total: SSAValue) -> SSAValue:
        return lanes.apply(stock_name("add", kind), total, lanes.apply(stock_name("mul", kind), a, b))

    zeros = tensors.fill(sizes, tensors.lanes.constant(0, element))
    return [tensors.generic([(lhs, [*batch, m, k]), (rhs, [*batch, k, n])], zeros, [*batch, m, n], body)]


def _reduce(tensors: Tensors, op: ReduceOp) -> Sequence[SSAValue]:
    name = stock_name(_COMBINERS[op.name.removeprefix("nanpass.reduce_")], kind_of(op.input.type))
    return [
        tensors.reduce(
            name, tensors.convert(op.input, _accumulator(op.input.type)), decode(op.axes), op.identity
        )
    ]


def _transpose(tensors: Tensors, op: TransposeOp) -> Sequence[SSAValue]:
    order = decode(op.permutation)
    sizes = [tensors.size(op.input, axis) for axis in order]
    return [tensors.copy(op.input, [order.index(axis) for axis in range(len(order))], sizes)]


def _broadcast(tensors: Tensors, op: BroadcastOp) -> Sequence[SSAValue]:
    loops = [None if size == 1 else axis for size, axis in zip(shape_of(op.input.type), decode(op.axes))]
    return [tensors.copy(op.input, loops, _result_sizes(op))]


def _with_scales(
    tensors: Tensors,
    op: MxQuantizeOp | MxDequantizeOp,
    values: SSAValue,
    scales: SSAValue,
    body: Callable[..., SSAValue],
) -> SSAValue:
    """`body(lanes, value, scale)` of each value and the scale of its block, as `op`'s first result."""
    sizes = tensors.sizes(values)
    blocks = tensors.reshape(values, split := op.split(sizes))
    loops = range(len(split))
    inputs = [(blocks, loops), (scales, [loop for loop in loops if loop != op.axis.value.data + 1])]
    return tensors.reshape(tensors.gather(inputs, split, element_type(op.results[0].type), body), sizes)


def _mx_quantize(tensors: Tensors, op: MxQuantizeOp) -> Sequence[SSAValue]:
    wide = _accumulator(op.input.type)

    def scale_for(lanes: Lanes, greatest: SSAValue) -> SSAValue:
        greatest = lanes.select(lanes.compare("oeq", greatest, math.inf), math.nan, greatest)
        return encode_e8m0(lanes, greatest, "down", saturate=True, lowered_by=op.greatest_exponent)

    def element_for(lanes: Lanes, value: SSAValue, scale: SSAValue) -> SSAValue:
        ratio = lanes.apply("arith.divf", widened(lanes, value), convert(lanes, scale, wide))
        return convert(lanes, ratio, element_type(op.elements.type), saturate=True)

    magnitudes = tensors.map([op.input], wide, lambda lanes, x: lanes.apply("math.absf", widened(lanes, x)))
    blocks = tensors.reshape(magnitudes, op.split(tensors.sizes(op.input)))
    greatest = tensors.reduce("arith.maximumf", blocks, [op.axis.value.data + 1], 0)
    scales = tensors.map([greatest], f8E8M0FNU, scale_for)
    return [_with_scales(tensors, op, op.input, scales, element_for), scales]


def _mx_dequantize(tensors: Tensors, op: MxDequantizeOp) -> Sequence[SSAValue]:
    def value_for(lanes: Lanes, *factors: SSAValue) -> SSAValue:
        product = lanes.apply(
            "arith.mulf", *(convert(lanes, x, _accumulator(op.result.type)) for x in factors)
        )
        return convert(lanes, product, element_type(op.result.type))

    return [_with_scales(tensors, op, op.elements, op.scales, value_for)]


def _expect_close(tensors: Tensors, op: ExpectCloseOp) -> Sequence[SSAValue]:
    flag = flag_op(tensors.map(op.operands, i1, partial(is_far, tolerance=op.bound)), op.complaint)
    tensors.emitter.insert(flag).location = op.location
    return ()


# Each gives the op's results, which may still be in their accumulator's type.
_LOWERINGS: dict[type, Callable[..., Sequence[SSAValue]]] = {
    ConstantOp: _constant,
    FillOp: lambda tensors, op: [tensors.fill(_result_sizes(op), op.value)],
    MatmulOp: _matmul,
    ReshapeOp: lambda tensors, op: [tensors.reshape(op.input, _result_sizes(op))],
    TransposeOp: _transpose,
    BroadcastOp: _broadcast,
    MxQuantizeOp: _mx_quantize,
    MxDequantizeOp: _mx_dequantize,
    ExpectCloseOp: _expect_close,
}
