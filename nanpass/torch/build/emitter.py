"""Appends ops to a block, each with the location and attributes of the call that is being written."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Block, Operation, SSAValue

from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.constants import from_array
from nanpass.ir.types import type_of
from nanpass.scalars.elements import Array, DType
from nanpass.torch.arrays import NUMPY_TYPES
from nanpass.torch.record.memory import Layout


class Emitter:
    def __init__(self) -> None:
        self.block = Block()
        self.builder = OpBuilder.at_end(self.block)
        self.attributes: Mapping[str, Attribute] = {}

    def op(
        self,
        name: str,
        operands: Sequence[SSAValue],
        types: Sequence[Attribute],
        metadata: Mapping[str, str] | None = None,
        **own: Attribute,
    ) -> Operation:
        """Properties would not do for `own`: MLIR keeps none on an op that it does not know."""
        attributes = {**self.attributes, **own, **{key: text(it) for key, it in (metadata or {}).items()}}
        return self.builder.op(name, operands, types, (), attributes)

    def constant(self, array: Array, metadata: Mapping[str, str] | None = None) -> SSAValue:
        type_ = array_type(array.dtype, array.shape)
        op = self.op("arith.constant", (), [type_], metadata)
        op.properties["value"] = from_array(array, type_)
        return op.results[0]


@lru_cache(4096)
def text(string: str) -> builtin.StringAttr:
    return builtin.StringAttr(string)


@lru_cache(4096)
def array_type(dtype: DType, shape: tuple[int, ...]) -> Any:
    return builtin.TensorType(type_of(dtype), shape)


def tensor_type(layout: Layout) -> Attribute:
    return array_type(NUMPY_TYPES[layout.dtype], tuple(layout.shape))  # type: ignore[no-any-return]
