"""The kernel of an `aten` op."""

from typing import Any

from xdsl.ir import Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Routine
from nanpass.ir.attributes import decoded
from nanpass.ir.ops import op_name
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.elements import Array, DType
from nanpass.semantics.roles import Role
from nanpass.torch.calls import CALL, stored_call

Described = tuple[Role, Primitive | Routine]


class Kernel:
    def __init__(self, op: Operation) -> None:
        self.op, self.call = op, stored_call(op_name(op), decoded(op, CALL))
        self.operator = self.call.operator
        self.dtypes = [dtype_of(type_) for type_ in op.result_types]
        self.shapes = [shape_of(type_) for type_ in op.result_types]

    @property
    def operand_dtypes(self) -> list[DType]:
        return [dtype_of(type_) for type_ in self.op.operand_types]

    def __call__(self, *arrays: Array) -> tuple[Array, ...]:
        results = self.call(*arrays)
        if [result.shape for result in results] != self.shapes:
            shapes = " and ".join(str(list(result.shape)) for result in results)
            raise UnsupportedError(
                f"the operator now gives the shape {shapes}, not what it gave in the real run"
            )
        # The default dtype may have been another.
        return tuple(result.astype(dtype, copy=False) for result, dtype in zip(results, self.dtypes))

    def single(self, *arrays: Array) -> Array:
        return self(*arrays)[0]

    def primitive(self, role: Role, *args: Any, **details: Any) -> Described:
        return role, Primitive(role, self.single if len(self.dtypes) == 1 else self, *args, **details)
