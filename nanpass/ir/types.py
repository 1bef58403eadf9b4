"""MLIR types as NumPy dtypes and shapes."""

from xdsl.dialects import builtin
from xdsl.ir import Attribute

from nanpass.errors import UnsupportedError
from nanpass.ir.quantised import quantisation_of
from nanpass.scalars.elements import BOOL, COMPLEX, FLOATS, SIGNED, UNSIGNED, DType, mlir_name

_CONTAINERS = (
    builtin.TensorType,
    builtin.VectorType,
    builtin.MemRefType,
    builtin.UnrankedTensorType,
    builtin.UnrankedMemRefType,
)


def type_name(type_: Attribute) -> str:
    return type_.attr_name.data if isinstance(type_, builtin.UnregisteredAttr) else type_.name


def element_type(type_: Attribute) -> Attribute:
    """A scalar type is its own element type."""
    if type(type_) is builtin.TensorType:  # the usual case, without xDSL's slow `isinstance`
        return type_.element_type
    return type_.element_type if isinstance(type_, _CONTAINERS) else type_


def optional_dtype(type_: Attribute) -> DType | None:
    """How the type's elements are held: `i1` as bool, `index` as int64, a signless integer as signed."""
    element = element_type(type_)
    if element.name in FLOATS:
        return FLOATS[element.name]
    if isinstance(element, builtin.IntegerType):
        if element.width.data == 1:
            return BOOL
        unsigned = element.signedness.data == builtin.Signedness.UNSIGNED
        return (UNSIGNED if unsigned else SIGNED).get(element.width.data)
    if isinstance(element, builtin.IndexType):
        return SIGNED[64]
    if isinstance(element, builtin.ComplexType):
        return COMPLEX.get(f"complex<{element.element_type.name}>")
    return None


def is_quantised(type_: Attribute) -> bool:
    element = element_type(type_)
    return element.name == builtin.UnregisteredAttr.name and str(element).startswith("!quant.")


def dtype_of(type_: Attribute) -> DType:
    """As `optional_dtype`. A quantised type, which that does not know, is held as its stored integers."""
    dtype = optional_dtype(type_)
    if dtype is None and is_quantised(type_):
        return quantisation_of(element_type(type_)).storage
    if dtype is None:
        raise UnsupportedError(f"the element type {element_type(type_)} is not supported")
    return dtype


def type_of(dtype: DType) -> Attribute:
    """The element type that a dtype holds; a signed integer gives the signless type."""
    name = mlir_name(dtype)
    if name in COMPLEX:
        return builtin.ComplexType(builtin.f32 if dtype.itemsize == 8 else builtin.f64)
    if name in FLOATS:
        float_type: Attribute = getattr(builtin, name)
        return float_type
    if name.startswith("ui"):
        return builtin.IntegerType(int(name[2:]), builtin.Signedness.UNSIGNED)
    return builtin.IntegerType(int(name[1:]))


def shape_of(type_: Attribute) -> tuple[int, ...]:
    """`()` for a scalar. A dynamic size is negative."""
    if type(type_) is builtin.TensorType:
        return type_.get_shape()
    if isinstance(type_, builtin.UnrankedTensorType | builtin.UnrankedMemRefType):
        raise UnsupportedError(f"the unranked type {type_} is not supported here")
    return tuple(type_.get_shape()) if isinstance(type_, builtin.ShapedType) else ()


def with_element(type_: Attribute, element: Attribute) -> Attribute:
    """The scalar, tensor or vector type of the same shape with another element type."""
    match type_:
        case builtin.TensorType():
            return builtin.TensorType(element, type_.shape, type_.encoding)
        case builtin.VectorType():
            return builtin.VectorType(element, type_.shape, type_.scalable_dims)
        case builtin.UnrankedTensorType():
            return builtin.UnrankedTensorType(element)
    return element


def element_width(type_: Attribute) -> int:
    element = element_type(type_)
    assert isinstance(element, builtin.FixedBitwidthType)
    return element.bitwidth


def is_static(type_: Attribute) -> bool:
    return not isinstance(type_, builtin.UnrankedTensorType) and min(shape_of(type_), default=0) >= 0


def holds_vectors(type_: Attribute) -> bool:
    return type(type_) is builtin.MemRefType and isinstance(type_.element_type, builtin.VectorType)


def without_vectors(type_: Attribute) -> Attribute:
    """A memref of vectors, as one of their elements with their axes after its own."""
    if not holds_vectors(type_):
        return type_
    vector = element_type(type_)
    return builtin.MemRefType(element_type(vector), [*shape_of(type_), *shape_of(vector)])
