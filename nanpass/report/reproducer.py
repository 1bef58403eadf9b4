"""The origin op alone, with the operands that it saw, as a file to attach to a bug report."""

import io

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from nanpass.errors import UnsupportedError
from nanpass.interpreter.primitives import ELEMENTWISE, Role
from nanpass.ir.constants import from_array
from nanpass.ir.ops import create, op_name
from nanpass.ir.types import element_type
from nanpass.origins.findings import Finding
from nanpass.origins.marks import Birth, union
from nanpass.origins.samples import Sample
from nanpass.reader import to_text
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array, can_be_bad

# An op that works element by element is cut down to the one element when its operands are larger.
_MOST_ELEMENTS = 256
_NAME = "reproducer.mlir"


def reproducer(finding: Finding) -> dict[str, bytes]:
    """File names and contents. The operands are constants in the file; only an argument needs inputs."""
    if finding.evidence is None:
        raise UnsupportedError("the interpreter did not see this finding, so its operands are not known")
    birth, element = finding.evidence
    if birth.site.argument is not None:
        return _for_argument(birth)
    if birth.subject is None or not (birth.subject.results or birth.seen):
        raise UnsupportedError("no single op makes this finding")
    with np.errstate(all="ignore"):
        ops = _on_lanes(birth, element) if _is_elementwise(birth) else _whole(birth)
    for call in reversed(birth.site.calls):
        ops[-1].location = builtin.CallSiteLoc(ops[-1].location, call.location)
    return {_NAME: _text(Block(ops), ops[-1].results)}


def _is_elementwise(birth: Birth) -> bool:
    op = birth.subject
    assert op is not None
    same_operands = len(op.operands) == len(birth.operands) and op.operands and not op.regions
    return birth.role in ELEMENTWISE - {Role.BITCAST} and bool(same_operands) and "call" not in op_name(op)


def _on_lanes(birth: Birth, element: Sample) -> list[Operation]:
    op, shape = birth.subject, birth.result.shape
    assert op is not None
    arrays = [np.broadcast_to(operand, shape) for operand in birth.operands]
    if birth.result.size > _MOST_ELEMENTS or _has_other_faults(birth):
        shape = (1,) * len(shape)
        arrays = [np.asarray(array[element.at]).reshape(shape) for array in arrays]
    constants = [_constant(op, array, value.type) for array, value in zip(arrays, op.operands)]
    copy = _copy(op, [c.results[0] for c in constants], [_shaped(type_, shape) for type_ in op.result_types])
    return [*constants, copy]


def _has_other_faults(birth: Birth) -> bool:
    """Whether other elements would give findings of their own. An inf that only passes through does not."""
    floats = [
        widen(array) for array in birth.operands if can_be_bad(array.dtype) and birth.role is not Role.SELECT
    ]
    result = widen(birth.result)
    bad_operand = union(~np.isfinite(array) for array in floats)
    return bool(
        ((bad_operand | ~np.isfinite(result)) & ~(bad_operand & np.isinf(result)) & (birth.mask == 0)).any()
    )


def _whole(birth: Birth) -> list[Operation]:
    op = birth.subject
    assert op is not None
    constants = {
        value: _constant(op, _cleaned(array, birth), value.type) for value, array in birth.seen.items()
    }
    if not constants.keys() >= set(op.operands):
        raise UnsupportedError(f"an operand of {op_name(op)} is not an array")
    mapping: dict[SSAValue, SSAValue] = {value: constant.results[0] for value, constant in constants.items()}
    operands, result_types = [mapping[value] for value in op.operands], list(op.result_types)
    if not result_types and op.regions:  # a linalg op on memrefs gives its outputs as results on tensors
        terminator = op.regions[0].block.last_op
        assert terminator is not None
        result_types = [operand.type for operand in operands[-len(terminator.operands) :]]
    copy = _copy(op, operands, result_types)
    for region in op.regions:
        copy.add_region(Region())
        region.clone_into(copy.regions[-1], value_mapper=mapping)
    return [*constants.values(), copy]


def _cleaned(array: Array, birth: Birth) -> Array:
    """Without NaNs from elsewhere, which would be findings of their own, and entered no new element."""
    if not can_be_bad(array.dtype) or birth.role is Role.SELECT:
        return array
    return np.where(np.isnan(widen(array)), np.ones((), array.dtype), array)


def _shaped(type_: Attribute, shape: tuple[int, ...]) -> Attribute:
    if isinstance(type_, builtin.VectorType):
        return builtin.VectorType(type_.element_type, shape)
    is_scalar = not shape and not isinstance(type_, builtin.ShapedType)
    return type_ if is_scalar else builtin.TensorType(element_type(type_), shape)


def _constant(user: Operation, array: Array, type_: Attribute) -> Operation:
    """In the user's dialect, so that the tool which owns the op reads the whole file."""
    names = {"stablehlo": "stablehlo.constant", "chlo": "stablehlo.constant", "tosa": "tosa.const"}
    name = names.get(op_name(user).partition(".")[0], "arith.constant")
    type_ = _shaped(type_, array.shape)
    return create(
        name, (), [type_], {"values" if name == "tosa.const" else "value": from_array(array, type_)}
    )


def _copy(op: Operation, operands: list[SSAValue], result_types: list[Attribute]) -> Operation:
    if op_name(op).startswith("nanpass."):
        return type(op).create(
            operands=operands, result_types=result_types, properties=op.properties, location=op.location
        )
    # Shardings name meshes of the module that is left behind.
    kept = {key: attr for key, attr in op.attributes.items() if "sharding" not in key}
    return create(op_name(op), operands, result_types, op.properties, attributes=kept, location=op.location)


def _for_argument(birth: Birth) -> dict[str, bytes]:
    argument = birth.site.argument
    assert argument is not None
    block = Block(arg_types=[_shaped(argument.type, birth.result.shape)])
    block.args[0].location = argument.location
    inputs = io.BytesIO()
    # NumPy reads an FP8 array back only as raw bytes.
    np.savez(inputs, arg0=birth.result.view("V1") if birth.result.itemsize == 1 else birth.result)
    return {_NAME: _text(block, block.args), "inputs.npz": inputs.getvalue()}


def _text(block: Block, results: "tuple[SSAValue, ...]") -> bytes:
    block.add_op(create("func.return", results))
    signature = builtin.FunctionType.from_lists(block.arg_types, [result.type for result in results])
    properties = {"sym_name": builtin.StringAttr("main"), "function_type": signature}
    function = create("func.func", properties=properties, regions=[Region(block)])
    return to_text(builtin.ModuleOp([function]), generic=True, locations=True).encode()
