"""The ATen operators that work element by element, by the function that each computes."""

from dataclasses import replace
from operator import methodcaller

import numpy as np

from nanpass.interpreter.kernels.casts import cast
from nanpass.interpreter.kernels.comparison import comparing
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.values import Tensor
from nanpass.ir.types import shape_of
from nanpass.scalars.elements import BOOL
from nanpass.semantics.ordering import RELATIONS, select
from nanpass.semantics.roles import Role
from nanpass.torch.functions import plain_function
from nanpass.torch.replay.expansions import definition_of
from nanpass.torch.replay.kernels import AtenKernel, Described

_PICKS = ("relu", "clamp", "hardtanh")
# They give their one operand, in another type, shape or place.
_COPIES = "_to_copy copy clone fill full full_like new_full scalar_tensor alias_copy _lazy_clone _pin_memory"
_TRUTHS = ("logical_and", "logical_or", "logical_xor", "logical_not", "signbit")
_LOGIC = {
    **dict.fromkeys(("logical_and", "bitwise_and", "mul"), np.logical_and),
    **dict.fromkeys(("logical_or", "bitwise_or", "add"), np.logical_or),
}


def elementwise(kernel: AtenKernel) -> Described | None:
    """None for an operator that is not one simple step."""
    op, base, result = kernel.op, kernel.operator.base, kernel.dtypes[0]
    if len(kernel.dtypes) != 1 or (kernel.operator.is_foreach and base not in _COPIES.split()):
        return None
    if result == BOOL and base in _LOGIC and kernel.operand_dtypes == [BOOL, BOOL]:
        return Role.LOGIC, Primitive(Role.LOGIC, _LOGIC[base])
    if (found := plain_function(kernel.operator, kernel.call.arguments)) is not None:
        return kernel.primitive(found[0].role_in(result), found[0])
    if base in RELATIONS:
        comparison = comparing(op, base, kernel.single)
        return comparison.role, comparison
    if base in _COPIES.split() and len(op.operands) == 1:
        conversion = replace(cast(kernel.operand_dtypes[0], result, poisons=True), kernel=kernel.single)
        return conversion.role, conversion
    if base == "where":
        return kernel.primitive(Role.SELECT)
    if base == "masked_fill":
        fill = Primitive(Role.SELECT, lambda mask, value, tensor: kernel.single(tensor, mask, value))
        return Role.SELECT, lambda machine, tensor, mask, value: [machine.apply(fill, mask, value, tensor)]
    if base in ("index_put", "_index_put_impl") and _fills_mask(kernel):
        return Role.SELECT, _masked_assignment
    if base in _PICKS:
        return Role.PICK, kernel.foreign(
            Primitive(Role.PICK, kernel.single), definition=definition_of(kernel)
        )
    return kernel.primitive(Role.COMPARE) if base in _TRUTHS else None


def _fills_mask(kernel: AtenKernel) -> bool:
    """`x[mask] = number`."""
    call = kernel.call
    if call.get("accumulate") or len(call.get("indices")) != 1 or len(kernel.op.operands) != 3:
        return False
    return kernel.operand_dtypes[1] == BOOL and not shape_of(kernel.op.operands[2].type)


def _masked_assignment(machine: Machine, tensor: Tensor, mask: Tensor, value: Tensor) -> list[Tensor]:
    mask = move(machine, methodcaller("reshape", mask.shape + (1,) * (tensor.ndim - mask.ndim)), mask)
    return [machine.apply(Primitive(Role.SELECT, select), mask, value, tensor)]
