"""The kernel of an `aten` op, and what PyTorch can tell of it beside its results."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from xdsl.ir import Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Routine
from nanpass.ir.attributes import decoded
from nanpass.ir.ops import op_name
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.elements import Array, DType
from nanpass.semantics.arithmetic import ADD
from nanpass.semantics.roles import Role
from nanpass.torch.arrays import TORCH_TYPES, to_array, to_tensor
from nanpass.torch.cpu_kernels import may_lack_extras
from nanpass.torch.operators import leaves
from nanpass.torch.replay.sizes import refuse_unexpected_size
from nanpass.torch.stored_calls import CALL, stored_call

Described = tuple[Role, Primitive | Routine]


class AtenKernel:
    def __init__(self, op: Operation) -> None:
        self.op, self.call = op, stored_call(op_name(op), decoded(op, CALL))
        self.operator = self.call.operator
        self.dtypes = [dtype_of(type_) for type_ in op.result_types]
        self.shapes = [shape_of(type_) for type_ in op.result_types]

    @property
    def operand_dtypes(self) -> list[DType]:
        return [dtype_of(type_) for type_ in self.op.operand_types]

    def __call__(self, *arrays: Array) -> tuple[Array, ...]:
        refuse_unexpected_size(self.call, arrays, self.shapes)
        results = self._run(*arrays)
        if [result.shape for result in results] != self.shapes:
            shapes = " and ".join(str(list(result.shape)) for result in results)
            raise UnsupportedError(
                f"the operator now gives the shape {shapes}, not what it gave in the real run"
            )
        # The default dtype may have been another, and a stand-in on the CPU may compute in a wider one.
        return tuple(result.astype(dtype, copy=False) for result, dtype in zip(results, self.dtypes))

    def _run(self, *arrays: Array, stand_in: Any = None) -> list[Array]:
        results = self.call(*arrays, stand_in=stand_in)
        if self.call.is_moved(stand_in) and may_lack_extras(self.operator):
            results[1:] = [
                result if result is not None and result.shape == shape else np.zeros(shape, dtype)
                for result, shape, dtype in zip_longest(results[1:], self.shapes[1:], self.dtypes[1:])
            ]
        return results

    def single(self, *arrays: Array) -> Array:
        return self(*arrays)[0]

    def primitive(self, role: Role, *args: Any, **details: Any) -> Described:
        return role, Primitive(role, self.single if len(self.dtypes) == 1 else self, *args, **details)

    def foreign(self, like: Primitive, **details: Any) -> Primitive:
        """For an operator whose role does not say what it computes."""
        is_sum = like.role is Role.CONTRACT or like.function is ADD
        pullback = partial(_pullback, self) if is_sum or "products" in details else None
        return replace(like, in_f64=partial(self._run, stand_in=torch.float64), pullback=pullback, **details)

    def attempt(self, *arrays: Array) -> object:
        """On the CPU. On a GPU, an index out of range would end all work in the process."""
        return self.call(*arrays[: len(self.op.operands)], stand_in=TORCH_TYPES[self.dtypes[0]])


def _pullback(kernel: AtenKernel, arrays: Sequence[Array], result: int, weights: Array) -> list[Array | None]:
    """Autograd tells which elements a sum has in it. An operator that writes is given a copy."""
    call = kernel.call
    with torch.inference_mode(False), torch.enable_grad():
        arguments = call.on(arrays, stand_in=torch.float64)
        pairs = zip(leaves([*call.arguments.values()]), leaves([*arguments.values()]))
        tensors = {
            stored["operand"]: given.requires_grad_()
            for stored, given in pairs
            if torch.is_tensor(given) and "operand" in stored and given.is_floating_point()
        }
        for name in call.operator.written(arguments):
            arguments[name] = arguments[name].clone()
        try:
            returned = call.run(arguments, torch.float64)
            whole, given = call.results(arguments, returned)[result], [*tensors.values()]
            slopes = dict(
                zip(tensors, torch.autograd.grad(whole, given, to_tensor(weights), allow_unused=True))
            )
        except RuntimeError:  # it has no derivative
            slopes = {}
    return [None if slopes.get(at) is None else to_array(slopes[at]) for at in range(len(arrays))]
