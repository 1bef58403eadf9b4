"""An ATen operator that is no one simple step, as a primitive that offers its expansion."""

import re
from functools import partial
from typing import Any

from nanpass.interpreter.kernels.fourier import fourier_reach
from nanpass.interpreter.primitives import Primitive
from nanpass.semantics.function import Function
from nanpass.semantics.roles import Role
from nanpass.torch.replay.diagnoses import diagnosis_of
from nanpass.torch.replay.expansions import definition_of, expansion
from nanpass.torch.replay.kernels import AtenKernel

# Each result is a sum of the first operand's elements, with weights that are not negative.
_SPREADING = re.compile(
    r"(_adaptive_avg_pool|avg_pool|replication_pad|reflection_pad)[123]d_backward|max_pool[23]d_with_indices_backward"
    r"|_?upsample_(nearest|nearest_exact|linear|bilinear|trilinear)[123]d(_backward)?"
)
_FOURIER = ("_fft_r2c", "_fft_c2c", "_fft_c2r")


def fused(kernel: AtenKernel) -> Primitive:
    base = kernel.operator.base
    if kernel.operator.is_pointwise:
        name = base.removeprefix("special_")
        function = Function(
            name, Role.ARITHMETIC, lambda *x: kernel.call(*x)[0], template=kernel.call.template(name)
        )
        like = Primitive(Role.ARITHMETIC, kernel, function)
    else:
        reach = fourier_reach(kernel.call.get("dim")) if base in _FOURIER else None
        like = Primitive(Role.OPAQUE, kernel, reach=reach, diagnose=diagnosis_of(kernel))
    inside: dict[str, Any] = {"expansion": partial(expansion, kernel), "definition": definition_of(kernel)}
    if _SPREADING.fullmatch(base) and (kernel.call.get("divisor_override") or 1) > 0:
        inside |= {"definition": None, "products": [[(0,)]], "attempt": kernel.attempt}
    return kernel.foreign(like, **inside, is_probed=True, intended=_intended(kernel))


def _intended(kernel: AtenKernel) -> tuple[int, ...]:
    """CTC leaves a table of log probabilities for its backward pass, and may be told to zero an inf loss."""
    if kernel.operator.base != "_ctc_loss":
        return ()
    return (0, 1) if kernel.call.get("zero_infinity") else (1,)
