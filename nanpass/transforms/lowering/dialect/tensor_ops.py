"""Rewrites every op of the dialect but the checks into linalg, arith, math and tensor."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from xdsl.dialects.builtin import f8E8M0FNU, f32, f64, i1
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.rewriter import Rewriter

from nanpass.dialects.casts import MxDequantizeOp, MxQuantizeOp
from nanpass.dialects.constants import ConstantOp, FillOp, ScalarAttr
from nanpass.dialects.expectations import ExpectCloseOp
from nanpass.dialects.kinds import Kind, kind_of
from nanpass.dialects.syntax import NanpassOp
from nanpass.dialects.tensors import BroadcastOp, MatmulOp, ReduceOp, ReshapeOp, TransposeOp
from nanpass.ir.attributes import decode
from nanpass.ir.build.arith import ArithBuilder
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.build.linalg import LinalgBuilder, Size
from nanpass.ir.constants import from_array
from nanpass.ir.types import dtype_of, element_type, shape_of, with_element
from nanpass.transforms.lowering.dialect.conversions import convert, convert_tensor, signless, widened
from nanpass.transforms.lowering.dialect.scalar_ops import RULES, is_far, stock_name
from nanpass.transforms.lowering.dialect.small_floats import encode_e8m0
from nanpass.transforms.lowering.dialect.to_stablehlo import lower_to_stablehlo
from nanpass.transforms.lowering.flag_op import add_flag
from nanpass.transforms.lowering.scopes import is_stablehlo, modules

_COMBINERS = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum", "any": "or", "all": "and"}


def lower_tensor_ops(root: Operation) -> None:
    """An `expect_close` becomes a flag op, which is lowered with the checks."""
    for _, ops in modules(root):
        own = [op for op in ops if isinstance(op, NanpassOp | ConstantOp)]
        if own and is_stablehlo(ops):
            lower_to_stablehlo(own)
        for op in own:
            if op.parent is not None:
                linalg = LinalgBuilder(OpBuilder.before(op))
                lower = _LOWERINGS.get(type(op), _reduce if isinstance(op, ReduceOp) else _elementwise)
                for old, new in zip(op.results, lower(linalg, op), strict=True):
                    old.replace_all_uses_with(_as_type(linalg, new, old.type))
                Rewriter.erase_op(op)


def _as_type(linalg: LinalgBuilder, value: SSAValue, type_: Attribute) -> SSAValue:
    return linalg.cast(convert_tensor(linalg, value, element_type(type_)), type_)


def _accumulator(type_: Attribute) -> Attribute:
    element = element_type(type_)
    return signless(element) if kind_of(element) != Kind.FLOAT else f64 if element == f64 else f32


def _result_sizes(op: FillOp | ReshapeOp | BroadcastOp) -> list[Size]:
    dynamic = iter(op.sizes)
    return [size if size >= 0 else next(dynamic) for size in shape_of(op.result.type)]


def _elementwise(linalg: LinalgBuilder, op: Operation) -> Sequence[SSAValue]:
    rule = RULES[op.name.removeprefix("nanpass.")]
    return [
        linalg.map(op.operands, element_type(op.results[0].type), lambda arith, *xs: rule(arith, op, *xs))
    ]


def _constant(linalg: LinalgBuilder, op: ConstantOp) -> Sequence[SSAValue]:
    type_, value = with_element(op.result.type, signless(element_type(op.result.type))), op.value
    if isinstance(value, ScalarAttr) or type_ != op.result.type:
        value = from_array(op.array.view(dtype_of(type_)), type_)
    return [linalg.builder.value("arith.constant", [], type_, value=value)]


def _matmul(linalg: LinalgBuilder, op: MatmulOp) -> Sequence[SSAValue]:
    element, kind = _accumulator(op.result.type), kind_of(op.result.type)
    *batch, m, n, k = range(len(shape_of(op.result.type)) + 1)
    sizes = [*(linalg.size(op.lhs, axis) for axis in (*batch, m)), linalg.size(op.rhs, n)]
    lhs, rhs = (convert_tensor(linalg, operand, element) for operand in op.operands)

    def body(arith: ArithBuilder, a: SSAValue, b: SSAValue, total: SSAValue) -> SSAValue:
        return arith.apply(stock_name("add", kind), total, arith.apply(stock_name("mul", kind), a, b))

    zeros = linalg.fill(sizes, linalg.arith.constant(0, element))
    return [linalg.nest([(lhs, [*batch, m, k]), (rhs, [*batch, k, n])], zeros, [*batch, m, n], body)]


def _reduce(linalg: LinalgBuilder, op: ReduceOp) -> Sequence[SSAValue]:
    name = stock_name(_COMBINERS[op.name.removeprefix("nanpass.reduce_")], kind_of(op.input.type))
    return [
        linalg.reduce(
            name, convert_tensor(linalg, op.input, _accumulator(op.input.type)), decode(op.axes), op.identity
        )
    ]


def _transpose(linalg: LinalgBuilder, op: TransposeOp) -> Sequence[SSAValue]:
    order = decode(op.permutation)
    sizes = [linalg.size(op.input, axis) for axis in order]
    return [linalg.copy(op.input, [order.index(axis) for axis in range(len(order))], sizes)]


def _broadcast(linalg: LinalgBuilder, op: BroadcastOp) -> Sequence[SSAValue]:
    loops = [None if size == 1 else axis for size, axis in zip(shape_of(op.input.type), decode(op.axes))]
    return [linalg.copy(op.input, loops, _result_sizes(op))]


def _with_scales(
    linalg: LinalgBuilder,
    op: MxQuantizeOp | MxDequantizeOp,
    values: SSAValue,
    scales: SSAValue,
    body: Callable[..., SSAValue],
) -> SSAValue:
    """`body(arith, value, scale)` of each value and the scale of its block, as `op`'s first result."""
    sizes = linalg.sizes(values)
    blocks = linalg.reshape(values, split := op.split(sizes))
    loops = range(len(split))
    inputs = [(blocks, loops), (scales, [loop for loop in loops if loop != op.axis.value.data + 1])]
    return linalg.reshape(linalg.gather(inputs, split, element_type(op.results[0].type), body), sizes)


def _mx_quantize(linalg: LinalgBuilder, op: MxQuantizeOp) -> Sequence[SSAValue]:
    wide = _accumulator(op.input.type)

    def scale_for(arith: ArithBuilder, greatest: SSAValue) -> SSAValue:
        greatest = arith.select(arith.compare("oeq", greatest, math.inf), math.nan, greatest)
        return encode_e8m0(arith, greatest, "down", saturate=True, lowered_by=op.greatest_exponent)

    def element_for(arith: ArithBuilder, value: SSAValue, scale: SSAValue) -> SSAValue:
        ratio = arith.apply("arith.divf", widened(arith, value), convert(arith, scale, wide))
        return convert(arith, ratio, element_type(op.elements.type), saturate=True)

    magnitudes = linalg.map([op.input], wide, lambda arith, x: arith.apply("math.absf", widened(arith, x)))
    blocks = linalg.reshape(magnitudes, op.split(linalg.sizes(op.input)))
    greatest = linalg.reduce("arith.maximumf", blocks, [op.axis.value.data + 1], 0)
    scales = linalg.map([greatest], f8E8M0FNU, scale_for)
    return [_with_scales(linalg, op, op.input, scales, element_for), scales]


def _mx_dequantize(linalg: LinalgBuilder, op: MxDequantizeOp) -> Sequence[SSAValue]:
    def value_for(arith: ArithBuilder, *factors: SSAValue) -> SSAValue:
        product = arith.apply(
            "arith.mulf", *(convert(arith, x, _accumulator(op.result.type)) for x in factors)
        )
        return convert(arith, product, element_type(op.result.type))

    return [_with_scales(linalg, op, op.elements, op.scales, value_for)]


def _expect_close(linalg: LinalgBuilder, op: ExpectCloseOp) -> Sequence[SSAValue]:
    add_flag(linalg.builder, linalg.map(op.operands, i1, partial(is_far, tolerance=op.bound)), op.complaint)
    return ()


# Each gives the op's results, which may still be in their accumulator's type.
_LOWERINGS: dict[type, Callable[..., Sequence[SSAValue]]] = {
    ConstantOp: _constant,
    FillOp: lambda linalg, op: [linalg.fill(_result_sizes(op), op.value)],
    MatmulOp: _matmul,
    ReshapeOp: lambda linalg, op: [linalg.reshape(op.input, _result_sizes(op))],
    TransposeOp: _transpose,
    BroadcastOp: _broadcast,
    MxQuantizeOp: _mx_quantize,
    MxDequantizeOp: _mx_dequantize,
    ExpectCloseOp: _expect_close,
}
