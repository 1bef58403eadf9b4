"""The origin op alone, with the operands that it saw, as a file to attach to a bug report."""

import io

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from nanpass.errors import UnsupportedError
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.constants import from_array
from nanpass.ir.extract import as_function
from nanpass.ir.ops import op_name
from nanpass.ir.triton.types import is_pointer
from nanpass.ir.types import element_type
from nanpass.origins.findings import Finding
from nanpass.origins.marks import Origin, union
from nanpass.origins.samples import Sample, in_its_program
from nanpass.reader import to_text
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array, can_be_bad
from nanpass.semantics.roles import Role

# An op that works element by element is cut down to the one element when its operands are larger.
_MOST_ELEMENTS = 256
_NAME = "reproducer.mlir"


def reproducer(finding: Finding) -> dict[str, bytes]:
    """File names and contents. The operands are constants in the file; only an argument needs inputs."""
    if finding.evidence is None:
        raise UnsupportedError("the interpreter did not see this finding, so its operands are not known")
    origin, element = in_its_program(*finding.evidence)
    if origin.site.argument is not None:
        return _for_argument(origin)
    if origin.subject is None or not (origin.subject.results or origin.seen):
        raise UnsupportedError("no single op makes this finding")
    if any(map(is_pointer, origin.subject.operand_types)):
        raise UnsupportedError("the op takes pointers, so it runs only within its kernel")
    builder = OpBuilder.at_end(block := Block())
    with np.errstate(all="ignore"):
        copy = _on_lanes(builder, origin, element) if _is_elementwise(origin) else _whole(builder, origin)
    copy.location = origin.subject.location
    for call in reversed(origin.site.calls):
        copy.location = builtin.CallSiteLoc(copy.location, call.location)
    return {_NAME: _text(block, copy.results)}


def _is_elementwise(origin: Origin) -> bool:
    """Whether the op is the primitive, on the same operands. A custom call's layouts fix its shapes."""
    op = origin.subject
    assert op is not None
    same_operands = [id(origin.seen.get(value)) for value in op.operands] == list(map(id, origin.operands))
    plain = bool(op.operands) and not op.regions and op_name(op) != "stablehlo.custom_call"
    return origin.role.is_elementwise and origin.role is not Role.BITCAST and same_operands and plain


def _on_lanes(builder: OpBuilder, origin: Origin, element: Sample) -> Operation:
    op, shape = origin.subject, origin.result.shape
    assert op is not None
    arrays = [np.broadcast_to(operand, shape) for operand in origin.operands]
    if origin.result.size > _MOST_ELEMENTS or _has_other_faults(origin):
        shape = (1,) * len(shape)
        arrays = [np.asarray(array[element.at]).reshape(shape) for array in arrays]
    constants = [_constant(builder, op, array, value.type) for array, value in zip(arrays, op.operands)]
    return _copy(builder, op, constants, [_shaped(type_, shape) for type_ in op.result_types])


def _has_other_faults(origin: Origin) -> bool:
    """Whether other elements would give findings of their own. An inf that only passes through does not."""
    floats = [
        widen(array)
        for array in origin.operands
        if can_be_bad(array.dtype) and origin.role is not Role.SELECT
    ]
    result = widen(origin.result)
    bad_operand = union(~np.isfinite(array) for array in floats)
    return bool(
        ((bad_operand | ~np.isfinite(result)) & ~(bad_operand & np.isinf(result)) & (origin.mask == 0)).any()
    )


def _whole(builder: OpBuilder, origin: Origin) -> Operation:
    op = origin.subject
    assert op is not None
    constants = {
        value: _constant(builder, op, _cleaned(array, origin), value.type)
        for value, array in origin.seen.items()
    }
    if not constants.keys() >= set(op.operands):
        raise UnsupportedError(f"an operand of {op_name(op)} is not an array")
    operands, result_types = [constants[value] for value in op.operands], list(op.result_types)
    if not result_types and op.regions:  # a linalg op on memrefs gives its outputs as results on tensors
        terminator = op.regions[0].block.last_op
        assert terminator is not None
        result_types = [operand.type for operand in operands[-len(terminator.operands) :]]
    copy = _copy(builder, op, operands, result_types)
    for region in op.regions:
        copy.add_region(Region())
        region.clone_into(copy.regions[-1], value_mapper=constants)
    return copy


def _cleaned(array: Array, origin: Origin) -> Array:
    """Without NaNs from elsewhere, which would be findings of their own, and entered no new element."""
    if not can_be_bad(array.dtype) or origin.role is Role.SELECT:
        return array
    return np.where(np.isnan(widen(array)), np.ones((), array.dtype), array)


def _shaped(type_: Attribute, shape: tuple[int, ...]) -> Attribute:
    if isinstance(type_, builtin.VectorType):
        return builtin.VectorType(type_.element_type, shape)
    is_scalar = not shape and not isinstance(type_, builtin.ShapedType)
    return type_ if is_scalar else builtin.TensorType(element_type(type_), shape)


def _constant(builder: OpBuilder, user: Operation, array: Array, type_: Attribute) -> SSAValue:
    """In the user's dialect, so that the tool which owns the op reads the whole file."""
    names = {"stablehlo": "stablehlo.constant", "chlo": "stablehlo.constant", "tosa": "tosa.const"}
    name = names.get(op_name(user).partition(".")[0], "arith.constant")
    type_ = _shaped(type_, array.shape)
    return builder.value(
        name, (), type_, **{"values" if name == "tosa.const" else "value": from_array(array, type_)}
    )


def _copy(
    builder: OpBuilder, op: Operation, operands: list[SSAValue], result_types: list[Attribute]
) -> Operation:
    if op_name(op).startswith("nanpass."):
        return builder.add(
            type(op).create(operands=operands, result_types=result_types, properties=op.properties)
        )
    # Shardings name meshes of the module that is left behind.
    kept = {key: attr for key, attr in op.attributes.items() if "sharding" not in key}
    return builder.op(op_name(op), operands, result_types, (), kept, **op.properties)


def _for_argument(origin: Origin) -> dict[str, bytes]:
    argument = origin.site.argument
    assert argument is not None
    block = Block(arg_types=[_shaped(argument.type, origin.result.shape)])
    block.args[0].location = argument.location
    inputs = io.BytesIO()
    # NumPy reads an FP8 array back only as raw bytes.
    np.savez(inputs, arg0=origin.result.view("V1") if origin.result.itemsize == 1 else origin.result)
    return {_NAME: _text(block, block.args), "inputs.npz": inputs.getvalue()}


def _text(block: Block, results: "tuple[SSAValue, ...]") -> bytes:
    module = builtin.ModuleOp([as_function(block, results)])
    return to_text(module, generic=True, locations=True).encode()
