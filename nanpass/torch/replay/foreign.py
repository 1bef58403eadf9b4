"""What the search for a cause asks of an ATen operator whose role does not say what it computes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from functools import partial

import torch

from nanpass.causes.nodes import Foreign
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.values import Tensor
from nanpass.scalars.elements import Array
from nanpass.semantics.arithmetic import ADD
from nanpass.semantics.roles import Role
from nanpass.torch import internals
from nanpass.torch.arrays import to_array
from nanpass.torch.operators import leaves
from nanpass.torch.replay.kernels import Kernel


def foreign(
    kernel: Kernel,
    like: Primitive,
    inside: Callable[[Machine, Sequence[Tensor]], Mapping[int, Tensor]] | None = None,
) -> Foreign:
    is_sum = like.role is Role.CONTRACT or like.function is ADD
    return Foreign(
        **{field.name: getattr(like, field.name) for field in fields(Primitive)},
        in_f64=partial(kernel.call, stand_in=torch.float64),
        inside=inside,
        slopes=partial(_slopes, kernel) if is_sum else None,
    )


def _slopes(
    kernel: Kernel, arrays: Sequence[Array], result: int, index: tuple[int, ...]
) -> list[Array | None]:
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
        args, kwargs = call.operator.unbind(arguments)
        try:
            returned = internals.call_plainly(call.operator.overload, *args, **kwargs)
            element = call.results(arguments, returned)[result][index]
            slopes = dict(zip(tensors, torch.autograd.grad(element, [*tensors.values()], allow_unused=True)))
        except RuntimeError:  # it has no derivative
            slopes = {}
    return [None if slopes.get(at) is None else to_array(slopes[at]) for at in range(len(arrays))]
