"""An ATen operator that is no one simple step, as a primitive that offers its expansion.

The expansion is the operator's decomposition, recorded like any other run.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from nanpass.interpreter.kernels.fourier import fourier_reach
from nanpass.interpreter.primitives import Expansion, Primitive
from nanpass.ir import metadata
from nanpass.ir.attributes import decoded
from nanpass.ir.build.attributes import i64_attribute
from nanpass.ir.extract import as_function
from nanpass.ir.ops import op_name
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array, can_be_bad
from nanpass.semantics.function import Function
from nanpass.semantics.roles import Role
from nanpass.torch import internals
from nanpass.torch.arrays import TORCH_TYPES, to_array
from nanpass.torch.build.emitter import text
from nanpass.torch.build.ops import OpWriter
from nanpass.torch.operators import leaves
from nanpass.torch.record.calls import CallKind
from nanpass.torch.record.recorder import CallRecorder, ExpandingRecorder
from nanpass.torch.replay.decompositions import decompositions
from nanpass.torch.replay.diagnoses import diagnosis_of
from nanpass.torch.replay.kernels import AtenKernel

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
    expansion = partial(_expansion, kernel)
    return kernel.foreign(like, expansion=expansion, is_probed=True, intended=_intended(kernel))


def _intended(kernel: AtenKernel) -> tuple[int, ...]:
    """CTC leaves a table of log probabilities for its backward pass, and may be told to zero an inf loss."""
    if kernel.operator.base != "_ctc_loss":
        return ()
    return (0, 1) if kernel.call.get("zero_infinity") else (1,)


def _expansion(kernel: AtenKernel, arrays: Sequence[Array], results: Sequence[Array]) -> Expansion | None:
    recorded = (_record(kernel, each, arrays, results) for each in decompositions(kernel.call))
    return next(filter(None, recorded), None)


def _record(
    kernel: AtenKernel, decomposition: Any, arrays: Sequence[Array], results: Sequence[Array]
) -> Expansion | None:
    """None if the decomposition gives no result that is bad where the operator's is."""
    recorder, writer = ExpandingRecorder(), OpWriter()
    arguments = kernel.call.on(arrays)
    for stored, given in zip(leaves([*kernel.call.arguments.values()]), leaves([*arguments.values()])):
        if isinstance(stored, dict) and "operand" in stored:
            block, position = writer.emitter.block, stored["operand"]
            value = block.insert_arg(kernel.op.operands[position].type, position)
            if "number" not in stored and (view := recorder.buffers.view(given, given=False)) is not None:
                writer.storages.define(view, value)
    try:
        parts = _decomposed(recorder, partial(decomposition, arguments), results)
    except Exception:  # many are written for a compiler, and refuse some forms of a call
        return None
    positions = [
        at for at, part in enumerate(parts) if part is not None and _agree(to_array(part), results[at])
    ]
    views = [recorder.buffers.view(parts[at]) for at in positions]
    if not positions or None in views:
        return None
    within = text(decoded(kernel.op, metadata.WITHIN, op_name(kernel.op)))
    for number, call in enumerate(recorder.calls):
        writer.emitter.attributes = {metadata.WITHIN: within, metadata.SITE: i64_attribute(number)}
        if call.kind is not CallKind.READOUT:
            writer.write(call)
    values = [writer.storages.read(view) for view in views if view]
    return Expansion(as_function(writer.emitter.block, values, "inside"), positions)


@internals.unobserved
def _decomposed(
    recorder: CallRecorder, decompose: Callable[[], list[Any]], results: Sequence[Array]
) -> list[Any]:
    recorder.turn_on()
    with warnings.catch_warnings(action="ignore"):
        return [
            part.to(TORCH_TYPES[real.dtype]).resolve_conj().resolve_neg() if torch.is_tensor(part) else None
            for part, real in zip(decompose(), results)
        ]


def _agree(ours: Array, real: Array) -> bool:
    if ours.shape != real.shape or not can_be_bad(real.dtype):
        return ours.shape == real.shape
    return np.array_equal(np.isfinite(widen(ours)), np.isfinite(widen(real)))
