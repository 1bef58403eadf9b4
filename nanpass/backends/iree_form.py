"""Rewrites what IREE would refuse although it can compute it."""

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation
from xdsl.rewriter import InsertPoint, Rewriter

from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.build.linalg import LinalgBuilder
from nanpass.ir.constants import from_array, to_array
from nanpass.ir.exact import Resource
from nanpass.ir.functions import signature
from nanpass.ir.ops import op_name, terminators, walk
from nanpass.ir.types import optional_dtype
from nanpass.scalars.elements import is_float


def rewrite_for_iree(module: Operation, entry: Operation) -> None:
    _inline_narrow_weights(module)
    _fill_dynamic_splats(module)
    _box_scalars(entry)


def _fill_dynamic_splats(module: Operation) -> None:
    for op in [op for op in walk(module) if op_name(op) == "tensor.splat" and len(op.operands) > 1]:
        builder, (value, *sizes) = OpBuilder.before(op), op.operands
        empty = builder.value("tensor.empty", sizes, op.results[0].type)
        Rewriter.replace_op(op, [], [LinalgBuilder(builder).fill_into(empty, value)])


def _inline_narrow_weights(module: Operation) -> None:
    """IREE widens bf16 and FP8 constants for a CPU, and fails on those that are a `dense_resource`."""
    for op in walk(module):
        for name, attr in op.properties.items():
            dtype = optional_dtype(attr.type) if isinstance(attr, Resource) else None
            if dtype is not None and is_float(dtype) and dtype.itemsize < 4:
                op.properties[name] = from_array(to_array(attr), attr.type)  # type: ignore[attr-defined]


def _box_scalars(entry: Operation) -> None:
    """Passes scalars in and out as tensors of rank 0: IREE's calling convention has few scalar types."""
    block = entry.regions[0].blocks[0]
    for argument in tuple(block.args):
        if _is_scalar(argument.type):
            boxed = block.insert_arg(builtin.TensorType(argument.type, []), argument.index)
            builder = OpBuilder(InsertPoint.at_start(block))
            argument.replace_all_uses_with(builder.value("tensor.extract", [boxed], argument.type))
            block.erase_arg(argument)
    results = signature(entry).outputs.data
    for terminator in terminators(entry):
        for position, value in enumerate(tuple(terminator.operands)):
            if _is_scalar(value.type):
                builder, box = OpBuilder(InsertPoint.before(terminator)), builtin.TensorType(value.type, [])
                terminator.operands[position] = builder.value("tensor.from_elements", [value], box)
        results = tuple(terminator.operand_types)
    entry.attributes.pop("function_type", None)
    entry.properties["function_type"] = builtin.FunctionType.from_lists(block.arg_types, results)


def _is_scalar(type_: Attribute) -> bool:
    return not isinstance(type_, builtin.ContainerType) and optional_dtype(type_) is not None
