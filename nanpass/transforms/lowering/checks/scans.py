"""Scans of a scalar, vector, tensor or memref, in upstream MLIR."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from xdsl.dialects import builtin
from xdsl.dialects.builtin import ArrayAttr, i8, i64
from xdsl.ir import Attribute, SSAValue
from xdsl.ir.affine import AffineMap
from xdsl.rewriter import Rewriter

from nanpass.dialects.checks import HeldOp
from nanpass.ir.build.arith import INDEX, ArithBuilder
from nanpass.ir.build.attributes import foreign_attribute, i64_array, i64_attribute, segment_sizes
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.build.linalg import LinalgBuilder
from nanpass.ir.build.scf import either
from nanpass.ir.types import element_type, shape_of, with_element
from nanpass.scalars.scan import Bad
from nanpass.status import INF, KINDS_END, NAN
from nanpass.transforms.lowering.checks.bit_tests import (
    element_kinds,
    has_inf,
    infinity,
    magnitude,
    possible_kinds,
)
from nanpass.transforms.lowering.checks.runtime import Runtime

_NO_HIT = 2**63 - 1
_MOST_AXES = 8


class _Fold(NamedTuple):
    operation: str
    type: Attribute
    identity: int

    @property
    def vector_kind(self) -> Attribute:
        return foreign_attribute(
            f"#vector.kind<{self.operation.removeprefix('arith.').replace('ori', 'or')}>"
        )


_UNION, _FIRST = _Fold("arith.ori", i8, 0), _Fold("arith.minsi", i64, _NO_HIT)

# Given an element, and a function that gives its flat index: its share of a fold.
_Term = Callable[[ArithBuilder, SSAValue, Callable[[], SSAValue]], SSAValue]


def kinds_of(runtime: Runtime, builder: OpBuilder, value: SSAValue) -> SSAValue:
    """The kinds that the value holds, as an i8. The loop has no exit and no branch, so it vectorises."""
    if value.type == i8:
        return value
    scan = partial(scan_in_line, portable=runtime.portable)
    return runtime.call(builder, "kinds", [value], lambda inner, argument: [scan(inner, argument)]).results[0]


def scan_in_line(builder: OpBuilder, value: SSAValue, *, portable: bool = False) -> SSAValue:
    """As `kinds_of`, without a call."""
    return _fold(
        builder, _UNION, value, lambda arith, element, _: element_kinds(arith, element, portable=portable)
    )


def unsigned_kinds(runtime: Runtime, builder: OpBuilder, value: SSAValue) -> SSAValue:
    """As `kinds_of`, but an inf may count as of both signs. That takes two instructions a vector, not nine.

    It branches on what it has found, which an accelerator would have to wait for.
    """
    element = element_type(value.type)
    if element is value.type or not has_inf(element):
        return kinds_of(runtime, builder, value)
    type_, inf = infinity(element)

    def body(inner: OpBuilder, argument: SSAValue) -> Sequence[SSAValue]:
        arith, fold = ArithBuilder(inner), _Fold("arith.maxsi", type_, 0)
        greatest = _fold(inner, fold, argument, lambda ops, each, _: magnitude(ops, each)[1])
        return either(
            inner,
            arith.compare("sgt", greatest, inf),
            [i8],
            lambda rare: [kinds_of(runtime, rare, argument)],  # a NaN would hide an inf
            lambda usual: [
                ArithBuilder(usual).select(ArithBuilder(usual).compare("eq", greatest, inf), INF, 0)
            ],
        )

    return runtime.call(builder, "unsigned_kinds", [value], body).results[0]


def first_hit(runtime: Runtime, builder: OpBuilder, value: SSAValue, wanted: SSAValue) -> SSAValue:
    """`KINDS_END * index + kinds` of the first element that has one of the wanted kinds, as an i64."""

    def body(inner: OpBuilder, argument: SSAValue, mask: SSAValue) -> list[SSAValue]:
        def term(arith: ArithBuilder, element: SSAValue, index: Callable[[], SSAValue]) -> SSAValue:
            kinds = arith.and_(element_kinds(arith, element), mask)
            start = arith.apply("arith.muli", arith.cast("arith.index_cast", index(), i64), KINDS_END)
            hit = arith.apply("arith.addi", start, arith.cast("arith.extui", kinds, i64))
            return arith.select(arith.compare("ne", kinds, 0), hit, _NO_HIT)

        return [_fold(inner, _FIRST, argument, term)]

    return runtime.call(builder, "find", [value, wanted], body).results[0]


def lower_held(op: HeldOp, scan: Callable[[SSAValue], SSAValue]) -> None:
    arith = ArithBuilder(OpBuilder.before(op))
    if possible_kinds(op.value.type):
        kinds = scan(op.value)
        inf = arith.select(arith.compare("ne", arith.and_(kinds, INF), 0), Bad.INF, 0)
        mask = arith.or_(arith.and_(kinds, NAN), inf)
    else:
        mask = arith.constant(0, i8)
    op.mask.replace_all_uses_with(mask)
    Rewriter.erase_op(op)


def _fold(builder: OpBuilder, fold: _Fold, value: SSAValue, term: _Term) -> SSAValue:
    arith = ArithBuilder(builder)
    if isinstance(value.type, builtin.VectorType):
        return _fold_vector(arith, fold, value, term)
    if isinstance(value.type, builtin.TensorType | builtin.MemRefType):
        return _fold_array(arith, fold, value, term)
    if isinstance(value.type, builtin.UnrankedTensorType | builtin.UnrankedMemRefType):
        return _fold_unranked(builder, fold, value, term)
    return term(arith, value, lambda: arith.index(0))


def _fold_unranked(builder: OpBuilder, fold: _Fold, value: SSAValue, term: _Term) -> SSAValue:
    """No op reads an element of a value without a rank, so each rank has a case of its own."""
    dialect = "memref" if isinstance(value.type, builtin.UnrankedMemRefType) else "tensor"
    _, type_, identity = fold

    def of_rank(rank: int, inner: OpBuilder) -> list[SSAValue]:
        ranked = inner.value(f"{dialect}.cast", [value], _with_rank(value.type, rank))
        return [_fold(inner, fold, ranked, term)]

    def too_high(inner: OpBuilder) -> list[SSAValue]:
        arith, message = (
            ArithBuilder(inner),
            f"nanpass cannot check an unranked value of over {_MOST_AXES} axes",
        )
        inner.op("cf.assert", [arith.constant(0, builtin.i1)], msg=builtin.StringAttr(message))
        return [arith.constant(identity, type_)]

    ranks = range(_MOST_AXES + 1)
    regions = [builder.new_region([], "scf.yield", too_high)]
    regions += (builder.new_region([], "scf.yield", partial(of_rank, rank)) for rank in ranks)
    rank = builder.value(f"{dialect}.rank", [value], INDEX)
    return builder.op("scf.index_switch", [rank], [type_], regions, cases=i64_array(ranks)).results[0]


def _with_rank(unranked: Attribute, rank: int) -> Attribute:
    shape = [builtin.DYNAMIC_INDEX] * rank
    if not isinstance(unranked, builtin.UnrankedMemRefType):
        return builtin.TensorType(element_type(unranked), shape)
    any_layout = builtin.StridedLayoutAttr([None] * rank, None)
    return builtin.MemRefType(unranked.element_type, shape, any_layout, unranked.memory_space)


def _fold_vector(arith: ArithBuilder, fold: _Fold, value: SSAValue, term: _Term) -> SSAValue:
    assert isinstance(value.type, builtin.VectorType)
    builder, shape = arith.builder, shape_of(value.type)
    if len(shape) != 1:
        scalable = ArrayAttr([builtin.BoolAttr.from_bool(value.type.get_num_scalable_dims() > 0)])
        flat = builtin.VectorType(value.type.element_type, [math.prod(shape)], scalable)
        value = builder.value("vector.shape_cast", [value], flat)
    terms = term(arith, value, lambda: builder.value("vector.step", [], with_element(value.type, INDEX)))
    return builder.value("vector.reduction", [terms], fold.type, kind=fold.vector_kind)


def _fold_array(arith: ArithBuilder, fold: _Fold, value: SSAValue, term: _Term) -> SSAValue:
    builder, rank = arith.builder, len(shape_of(value.type))
    _, type_, identity = fold
    start = arith.constant(identity, type_)
    in_memory = isinstance(value.type, builtin.MemRefType)
    if in_memory:
        cell_type = builtin.MemRefType(type_, ())
        cell = builder.value("memref.alloca", [], cell_type, operandSegmentSizes=segment_sizes([0, 0]))
        builder.op("memref.store", [start, cell])
    else:
        cell = builder.value("tensor.from_elements", [start], builtin.TensorType(type_, ()))

    def body(inner: OpBuilder, element: SSAValue, total: SSAValue) -> list[SSAValue]:
        share = term(ArithBuilder(inner), element, lambda: _flat_index(arith, ArithBuilder(inner), value))
        return [ArithBuilder(inner).apply(fold.operation, total, share)]

    maps = [AffineMap.identity(rank), AffineMap(rank, 0, ())]
    region = builder.new_region([element_type(value.type), type_], "linalg.yield", body)
    loop = LinalgBuilder(builder).generic([value], [cell], maps, region)
    if in_memory:
        return builder.value("memref.load", [cell], type_)
    return builder.value("tensor.extract", loop.results, type_)


def _flat_index(outside: ArithBuilder, inside: ArithBuilder, array: SSAValue) -> SSAValue:
    index = outside.index(0)
    for axis in range(len(shape_of(array.type))):
        size = outside.size(array, axis)
        position = inside.builder.value("linalg.index", [], INDEX, dim=i64_attribute(axis))
        index = inside.apply("arith.addi", inside.apply("arith.muli", index, size), position)
    return index
