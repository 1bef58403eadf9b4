"""Scans of a scalar, vector, tensor or memref, in upstream MLIR."""

import math
from collections.abc import Callable, Sequence

from xdsl.dialects import builtin
from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr, DenseArrayBase, IndexType, i8, i32, i64
from xdsl.ir import Attribute, SSAValue
from xdsl.ir.affine import AffineMap

from nanpass.dialects.checks import HELD_INF, HeldOp
from nanpass.ir.types import element_type, shape_of, with_element
from nanpass.transforms.lowering.bit_tests import element_kinds, possible_kinds
from nanpass.transforms.lowering.emitter import Emitter, Runtime, foreign_attribute
from nanpass.transforms.lowering.integers import Arith
from nanpass.transforms.lowering.probes import require_ranked
from nanpass.transforms.lowering.status import INF, KINDS_END, NAN

_INDEX = IndexType()
_NO_HIT = 2**63 - 1
# How each fold combines: its type, its identity, and its name in the `vector` dialect.
_FOLDS = {"or": (i8, 0, "or"), "minimum": (i64, _NO_HIT, "minsi")}

# Given an element, and a function that gives its flat index: its share of a fold.
_Term = Callable[[Arith, SSAValue, Callable[[], SSAValue]], SSAValue]


def kinds_of(runtime: Runtime, emitter: Emitter, value: SSAValue) -> SSAValue:
    """The kinds that the value holds, as an i8. The loop has no exit and no branch, so it vectorises."""
    if value.type == i8:
        return value

    def body(inner: Emitter, argument: SSAValue) -> list[SSAValue]:
        return [_fold(inner, "or", argument, lambda arith, element, _: element_kinds(arith, element))]

    return runtime.call(emitter, "kinds", [value], body).results[0]


def first_hit(runtime: Runtime, emitter: Emitter, value: SSAValue, wanted: SSAValue) -> SSAValue:
    """`KINDS_END * index + kinds` of the first element that has one of the wanted kinds, as an i64."""

    def body(inner: Emitter, argument: SSAValue, mask: SSAValue) -> list[SSAValue]:
        def term(arith: Arith, element: SSAValue, index: Callable[[], SSAValue]) -> SSAValue:
            kinds = element_kinds(arith, element)
            masks = mask if kinds.type == i8 else arith.emitter.value("vector.broadcast", [mask], kinds.type)
            kinds = arith.apply("and", kinds, masks)
            start = arith.apply("multiply", arith.cast("arith.index_cast", index(), i64), KINDS_END)
            hit = arith.apply("add", start, arith.cast("arith.extui", kinds, i64))
            return arith.select(arith.compare("ne", kinds, 0), hit, _NO_HIT)

        return [_fold(inner, "minimum", argument, term)]

    return runtime.call(emitter, "find", [value, wanted], body).results[0]


def lower_held(runtime: Runtime, op: HeldOp) -> None:
    require_ranked(op)
    arith = Arith(Emitter.before(op))
    if possible_kinds(op.value.type):
        kinds = kinds_of(runtime, arith.emitter, op.value)
        inf = arith.select(arith.compare("ne", arith.apply("and", kinds, INF), 0), HELD_INF, 0)
        mask = arith.apply("or", arith.apply("and", kinds, NAN), inf)
    else:
        mask = arith.constant(0, i8)
    op.mask.replace_all_uses_with(mask)
    arith.emitter.block.erase_op(op)


def _fold(emitter: Emitter, operation: str, value: SSAValue, term: _Term) -> SSAValue:
    arith = Arith(emitter)
    if isinstance(value.type, builtin.VectorType):
        return _fold_vector(arith, operation, value, term)
    if isinstance(value.type, builtin.TensorType | builtin.MemRefType):
        return _fold_array(arith, operation, value, term)
    return term(arith, value, lambda: arith.constant(0, _INDEX))


def _fold_vector(arith: Arith, operation: str, value: SSAValue, term: _Term) -> SSAValue:
    assert isinstance(value.type, builtin.VectorType)
    emitter, shape = arith.emitter, shape_of(value.type)
    if len(shape) != 1:
        scalable = ArrayAttr([builtin.BoolAttr.from_bool(value.type.get_num_scalable_dims() > 0)])
        flat = builtin.VectorType(value.type.element_type, [math.prod(shape)], scalable)
        value = emitter.value("vector.shape_cast", [value], flat)
    terms = term(arith, value, lambda: emitter.value("vector.step", [], with_element(value.type, _INDEX)))
    type_, _, kind = _FOLDS[operation]
    return emitter.value("vector.reduction", [terms], type_, kind=foreign_attribute(f"#vector.kind<{kind}>"))


def _fold_array(arith: Arith, operation: str, value: SSAValue, term: _Term) -> SSAValue:
    emitter, rank = arith.emitter, len(shape_of(value.type))
    type_, identity, _ = _FOLDS[operation]
    start = arith.constant(identity, type_)
    in_memory = isinstance(value.type, builtin.MemRefType)
    if in_memory:
        cell_type = builtin.MemRefType(type_, ())
        cell = emitter.value("memref.alloca", [], cell_type, operandSegmentSizes=segment_sizes([0, 0]))
        emitter.op("memref.store", [start, cell])
    else:
        cell = emitter.value("tensor.from_elements", [start], builtin.TensorType(type_, ()))

    def body(inner: Emitter, element: SSAValue, total: SSAValue) -> list[SSAValue]:
        share = term(Arith(inner), element, lambda: _flat_index(arith, Arith(inner), value))
        return [Arith(inner).apply(operation, total, share)]

    maps = [AffineMap.identity(rank), AffineMap(rank, 0, ())]
    loop = emitter.op(
        "linalg.generic",
        [value, cell],
        [] if in_memory else [cell.type],
        [emitter.region([element_type(value.type), type_], "linalg.yield", body)],
        indexing_maps=ArrayAttr([AffineMapAttr(map_) for map_ in maps]),
        iterator_types=ArrayAttr([foreign_attribute("#linalg.iterator_type<reduction>")] * rank),
        operandSegmentSizes=segment_sizes([1, 1]),
    )
    if in_memory:
        return emitter.value("memref.load", [cell], type_)
    return emitter.value("tensor.extract", loop.results, type_)


def _flat_index(outside: Arith, inside: Arith, array: SSAValue) -> SSAValue:
    dim = "memref.dim" if isinstance(array.type, builtin.MemRefType) else "tensor.dim"
    index = outside.constant(0, _INDEX)
    for axis in range(len(shape_of(array.type))):
        size = outside.emitter.value(dim, [array, outside.constant(axis, _INDEX)], _INDEX)
        position = inside.emitter.value("linalg.index", [], _INDEX, dim=builtin.IntegerAttr(axis, i64))
        index = inside.apply("add", inside.apply("multiply", index, size), position)
    return index


def segment_sizes(sizes: Sequence[int]) -> Attribute:
    return DenseArrayBase.from_list(i32, list(sizes))
