"""`triton.launch`, which is nanpass's own op: it runs a flattened kernel on a grid, as a function of tensors.

    %y2 = "triton.launch"(%x, %y, %n) {callee = @double.kernel, grid = array<i64: 3>}

It has an operand for each of the kernel's arguments, and a result for each tensor that the kernel may write.
A tensor is row-major and alone in its memory, unless `places` says otherwise. That holds, for each operand,
the number of its memory, its first byte there, and its strides. `nan_padded` lists the descriptors that pad
with NaN.
"""

import operator
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import SupportsIndex

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Block, Operation

from nanpass.errors import InputError, UnsupportedError
from nanpass.ir import metadata
from nanpass.ir.attributes import decoded
from nanpass.ir.build.attributes import i64_array, symbol_reference
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.extract import as_function
from nanpass.ir.functions import is_defined_function, is_public
from nanpass.ir.locations import location_name
from nanpass.ir.ops import children, op_name
from nanpass.ir.triton.flattening import flattened
from nanpass.ir.triton.pointers import accesses, written_positions
from nanpass.ir.triton.types import KERNEL, is_pointer, pointee
from nanpass.ir.types import type_of

LAUNCH = "triton.launch"


def launch_attributes(kernel: Operation, grid: Sequence[int]) -> dict[str, Attribute]:
    return {"callee": symbol_reference(decoded(kernel, "sym_name")), "grid": i64_array(grid)}


def grid_sizes(grid: Iterable[SupportsIndex]) -> tuple[int, ...]:
    with suppress(TypeError):
        if 1 <= len(sizes := tuple(map(operator.index, grid))) <= 3 and min(sizes) >= 0:
            return sizes
    raise InputError(f"a grid is a tuple of one to three whole numbers, such as (8,); not {grid!r}")


def is_kernel_entry(function: Operation) -> bool:
    """Whether `with_launches` has made it."""
    return metadata.KERNEL in function.attributes


def refuse_kernel(entry: Operation, what: str) -> None:
    if is_kernel_entry(entry):
        raise UnsupportedError(f"{what} does not work on a Triton kernel")


def with_launches(module: builtin.ModuleOp, grid: Sequence[int] | None) -> builtin.ModuleOp:
    """A module with a function for each public kernel, that takes its arrays and gives those that it writes.

    It is the module itself if that has no public kernel, or has another public function.
    """
    kernels = [op for op in children(module) if is_defined_function(op) and is_public(op)]
    if {*map(op_name, kernels)} != {KERNEL}:
        return module
    sizes = grid_sizes((1,) if grid is None else grid)
    copies = [flattened(kernel, decoded(kernel, "sym_name") + ".kernel") for kernel in kernels]
    launching = builtin.ModuleOp([*(_entry(copy, sizes) for copy in copies), *copies])
    launching.location = module.location
    return launching


def _entry(kernel: Operation, grid: Sequence[int]) -> Operation:
    arguments = kernel.regions[0].block.args
    block = Block(arg_types=[_array_type(argument.type) for argument in arguments])
    for own, argument in zip(block.args, arguments):
        own.location = argument.location
    written = [block.args[position] for position in written_positions(accesses(kernel))]
    launch = OpBuilder.at_end(block).op(
        LAUNCH, block.args, [it.type for it in written], (), launch_attributes(kernel, grid)
    )
    names = (builtin.StringAttr(location_name(it.location) or f"arg{it.index}") for it in written)
    labels = builtin.ArrayAttr(builtin.DictionaryAttr({metadata.RESULT_NAME: name}) for name in names)
    entry = as_function(block, launch.results, decoded(kernel, metadata.NAME), res_attrs=labels)
    entry.location, entry.attributes[metadata.KERNEL] = kernel.location, builtin.UnitAttr()
    return entry


def _array_type(type_: Attribute) -> Attribute:
    return builtin.UnrankedTensorType(type_of(pointee(type_).dtype)) if is_pointer(type_) else type_
