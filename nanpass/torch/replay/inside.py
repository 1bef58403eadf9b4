"""Looks inside a fused operator, when a bad element enters or leaves it.

The operator's decomposition is recorded like any other run, and traced as a function that the op calls. So a
softmax's NaN gets the words of the subtraction in it. PyTorch's own values always stand: the decomposition
only lends its lineage, and only to a result in which it makes the same elements bad. Any other is probed.
"""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from xdsl.ir import Operation

from nanpass.causes.taping import TapingMachine
from nanpass.interpreter.body import prepare_region
from nanpass.interpreter.kernels.fourier import fourier_reach
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Routine
from nanpass.interpreter.values import Tensor, peek
from nanpass.ir.attributes import decoded
from nanpass.ir.build.attributes import i64_attribute
from nanpass.ir.ops import op_name
from nanpass.origins import stated
from nanpass.origins.lineage import Lineage
from nanpass.origins.marks import State, marks_of
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array, can_be_bad, is_integer
from nanpass.scalars.scan import all_finite
from nanpass.semantics.roles import Role
from nanpass.torch import internals
from nanpass.torch.arrays import TORCH_TYPES, to_array
from nanpass.torch.build.emitter import text
from nanpass.torch.build.ops import OpWriter
from nanpass.torch.operators import leaves
from nanpass.torch.record.recorder import CallRecorder
from nanpass.torch.record.tape import CallKind
from nanpass.torch.replay.decompositions import decompositions
from nanpass.torch.replay.elementwise import own_function
from nanpass.torch.replay.failures import DIVISION_HINTS, diagnosis
from nanpass.torch.replay.foreign import foreign
from nanpass.torch.replay.kernels import Kernel
from nanpass.torch.replay.probing import PlantedRun

_DEEPEST = 5
# The result in which a kernel leaves logs of probabilities for its backward pass. There a -inf is meant.
_LOG_TABLES = {"_ctc_loss": 1}
_FOURIER = ("_fft_r2c", "_fft_c2c", "_fft_c2r")


def fused(kernel: Kernel) -> Routine:
    whole = Primitive(Role.OPAQUE, kernel)

    def routine(machine: Machine, *operands: Tensor) -> Sequence[Tensor]:
        if isinstance(machine, TapingMachine):
            return machine.apply_many(foreign(kernel, _like(kernel, 0), partial(_steps, kernel)), *operands)
        arrays = list(map(peek, operands))
        results = machine.compute(whole, arrays)
        if not isinstance(machine, Lineage):
            return results
        is_finite = all(map(all_finite, results))
        states = {mark.state for operand in operands for mark in marks_of(operand)}
        if is_finite and (not states or (states == {State.INTENDED} and _gives_no_integer(kernel))):
            return results  # a mask that has done its work is no finding
        traced: dict[int, Tensor] = {}
        if not (is_finite and all(map(all_finite, arrays))):
            traced = _look_inside(machine, kernel, operands, results)
        probe = PlantedRun(kernel, arrays, results)
        if (table := _LOG_TABLES.get(kernel.operator.base)) is not None:
            traced[table] = machine.apply(Primitive(Role.CONSTANT, lambda: results[table]))
        return [
            traced[at] if at in traced else machine.apply(probe.primitive(at, _like(kernel, at)), *operands)
            for at in range(len(results))
        ]

    return routine


def _gives_no_integer(kernel: Kernel) -> bool:
    return not any(map(is_integer, kernel.dtypes))


def _like(kernel: Kernel, position: int) -> Primitive:
    if kernel.operator.is_pointwise:
        return Primitive(Role.ARITHMETIC, kernel, own_function(kernel, position))
    reach = fourier_reach(kernel.call.get("dim")) if kernel.operator.base in _FOURIER else None
    return Primitive(Role.OPAQUE, kernel, reach=reach, diagnosis=diagnosis(kernel))


class _Expanding(CallRecorder):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (in_aten := internals.primitive_kernel(func)) is None:
            return super().__torch_dispatch__(func, types, args, kwargs)
        with self:
            return in_aten(*args, **(kwargs or {}))


def _look_inside(
    machine: Machine, kernel: Kernel, operands: Sequence[Tensor], results: Sequence[Array]
) -> dict[int, Tensor]:
    """Those results, by position, of which a decomposition can tell the lineage."""
    values = _steps(kernel, machine, operands, results)
    return {at: _standing(machine, value, results[at]) for at, value in values.items()}


def _steps(
    kernel: Kernel, machine: Machine, operands: Sequence[Tensor], results: Sequence[Array] | None = None
) -> dict[int, Tensor]:
    """Runs a decomposition. Gives its results, by position, that are bad where the operator's are."""
    results = kernel(*map(peek, operands)) if results is None else results
    if len(machine.calls) >= _DEEPEST or op_name(kernel.op) in map(op_name, machine.calls):
        return {}
    for decomposition in decompositions(kernel.call):
        function, positions = _record(kernel, decomposition, list(map(peek, operands)), results)
        if function is not None:
            return dict(zip(positions, _call(machine, function, operands)))
    return {}


def _record(
    kernel: Kernel, decomposition: Any, arrays: Sequence[Array], results: Sequence[Array]
) -> tuple[Operation | None, list[int]]:
    """The decomposition as a function of the op's operands, and which of the op's results it gives."""
    recorder, writer = _Expanding(), OpWriter()
    arguments = kernel.call.on(arrays)
    for stored, given in zip(leaves([*kernel.call.arguments.values()]), leaves([*arguments.values()])):
        if isinstance(stored, dict) and "operand" in stored:
            block, position = writer.emitter.block, stored["operand"]
            value = block.insert_arg(kernel.op.operands[position].type, position)
            if "number" not in stored and (view := recorder.buffers.view(given, given=False)) is not None:
                writer.storages.define(view, value)
    try:
        with internals.unobserved(), warnings.catch_warnings(action="ignore"), recorder:
            parts = [
                part.to(TORCH_TYPES[real.dtype]).resolve_conj().resolve_neg()
                if torch.is_tensor(part)
                else None
                for part, real in zip(decomposition(arguments), results)
            ]
    except Exception:  # many are written for a compiler, and refuse some forms of a call
        return None, []
    positions = [
        at for at, part in enumerate(parts) if part is not None and _agree(to_array(part), results[at])
    ]
    views = [recorder.buffers.view(parts[at]) for at in positions]
    if not positions or None in views:
        return None, []
    within = text(decoded(kernel.op, stated.WITHIN, op_name(kernel.op)))
    hint = DIVISION_HINTS.get(kernel.operator.base)
    for number, call in enumerate(recorder.calls):
        writer.emitter.attributes = {stated.WITHIN: within, stated.SITE: i64_attribute(number)}
        if hint and call.operator and call.operator.base == "div":
            writer.emitter.attributes[stated.HINT] = text(hint)
        if call.kind is not CallKind.READOUT:
            writer.write(call)
    return writer.emitter.function(
        [writer.storages.read(view) for view in views if view], "inside"
    ), positions


def _agree(ours: Array, real: Array) -> bool:
    if ours.shape != real.shape or not can_be_bad(real.dtype):
        return ours.shape == real.shape
    return np.array_equal(np.isfinite(widen(ours)), np.isfinite(widen(real)))


def _call(machine: Machine, function: Operation, operands: Sequence[Tensor]) -> Sequence[Tensor]:
    outer = machine.calls, machine.frame, machine.observer
    machine.calls, machine.frame, machine.observer = (*machine.calls, machine.step.op), {}, None
    try:
        return machine.run_on_tensors(prepare_region(function.regions[0]), operands)
    finally:
        machine.calls, machine.frame, machine.observer = outer


def _standing(machine: Machine, ours: Tensor, real: Array) -> Tensor:
    """The real array, with what the tracer knows of ours."""
    if isinstance(ours, np.ndarray):
        return real
    return machine.apply(Primitive(Role.CAST, partial(_real_unless_saturated, real)), ours)


def _real_unless_saturated(real: Array, ours: Array) -> Array:
    """The tracer may also ask what the result would be had an overflow given a finite number."""
    if all_finite(real):
        return real
    saturated = np.isfinite(widen(ours)) & ~np.isfinite(widen(real))
    return np.where(saturated, ours, real) if saturated.any() else real
