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
from nanpass.interpreter.kernels.linear_algebra import matrix_under, zero_pivot
from nanpass.interpreter.primitives import Diagnosis, Expansion, Primitive, Words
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
from nanpass.torch.replay.kernels import AtenKernel

# The result in which a kernel leaves logs of probabilities for its backward pass. There a -inf is meant.
_LOG_TABLES = {"_ctc_loss": (1,)}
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
        like = Primitive(Role.OPAQUE, kernel, reach=reach, diagnosis=_diagnosis(kernel))
    expansion = partial(_expansion, kernel)
    return kernel.foreign(like, expansion=expansion, is_probed=True, intended=_LOG_TABLES.get(base, ()))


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
    hint = _DIVISION_HINTS.get(kernel.operator.base)
    for number, call in enumerate(recorder.calls):
        writer.emitter.attributes = {metadata.WITHIN: within, metadata.SITE: i64_attribute(number)}
        if hint and call.operator and call.operator.base == "div":
            writer.emitter.attributes[metadata.HINT] = text(hint)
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


# The argument that holds the matrix.
_FACTORED = {
    "linalg_solve_triangular": "self",
    "triangular_solve": "A",
    "cholesky_solve": "input2",
    "linalg_lu_solve": "LU",
}
_UNFACTORED = dict.fromkeys(("_linalg_solve_ex", "linalg_inv_ex", "_linalg_slogdet"), "A")

# These divide by a count, to which the user cannot add an epsilon.
_DIVISION_HINTS = {
    **dict.fromkeys(
        ("var", "std", "var_mean", "std_mean"),
        "a variance needs more elements than its correction; pass correction=0, or check the batch's size",
    ),
    **dict.fromkeys(
        ("nll_loss_forward", "nll_loss2d_forward"),
        "every target is ignored or weighs 0; skip such a batch, or sum the loss and divide it yourself",
    ),
}


def _diagnosis(kernel: AtenKernel) -> Diagnosis | None:
    """Why the operator gives a bad element, where its steps would not tell the user."""
    name = (_FACTORED | _UNFACTORED).get(kernel.operator.base)
    if name is None or kernel.call.get("unitriangular"):
        return None
    return partial(_singular, kernel, name)


def _singular(
    kernel: AtenKernel, name: str, operands: Sequence[Array], result: Array, at: Sequence[int]
) -> Words | None:
    matrix = matrix_under(operands[list(kernel.call.operand_names).index(name)], result, at)
    if matrix is not None and kernel.operator.base in _UNFACTORED:
        matrix = to_array(torch.linalg.lu_factor_ex(torch.from_numpy(np.array(matrix))).LU)
    return None if matrix is None else zero_pivot(matrix)
