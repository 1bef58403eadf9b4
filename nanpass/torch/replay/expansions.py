"""The expansion of a fused operator: its decomposition, recorded like any other run."""

import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch

from nanpass.interpreter.body import prepare_region
from nanpass.interpreter.primitives import Expansion
from nanpass.ir import metadata
from nanpass.ir.attributes import decoded
from nanpass.ir.build.attributes import i64_attribute
from nanpass.ir.extract import as_function
from nanpass.ir.ops import op_name
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array, can_be_bad
from nanpass.torch import internals
from nanpass.torch.arrays import TORCH_TYPES, to_array
from nanpass.torch.build.emitter import text
from nanpass.torch.build.ops import OpWriter
from nanpass.torch.operators import leaves
from nanpass.torch.record.calls import CallKind
from nanpass.torch.record.recorder import CallRecorder, ExpandingRecorder
from nanpass.torch.replay.decompositions import decompositions
from nanpass.torch.replay.definitions import definitions, narrowest
from nanpass.torch.replay.kernels import AtenKernel
from nanpass.torch.stored_calls import CALL


def expansion(kernel: AtenKernel, arrays: Sequence[Array], results: Sequence[Array]) -> Expansion | None:
    recorded = (_record(kernel, each, arrays, results) for each in decompositions(kernel.call))
    return next(filter(None, recorded), None)


def definition_of(kernel: AtenKernel) -> Callable[[Sequence[Array], Sequence[Array]], Expansion | None]:
    """Calls that are alike share one, since a network repeats its layers."""

    def definition(arrays: Sequence[Array], results: Sequence[Array]) -> Expansion | None:
        op = kernel.op
        stored = (it for it in leaves([*kernel.call.arguments.values()]) if type(it) is dict)
        numbers = tuple(arrays[it["operand"]].tobytes() for it in stored if "number" in it)
        forms = tuple((it.dtype, it.shape, it.strides) for it in (*arrays, *results))
        within = decoded(op, metadata.WITHIN, None)
        if not (found := _definitions(op_name(op), within, decoded(op, CALL), numbers, forms)):
            each = definitions(kernel.call)
            recorded = (_record(kernel, it, arrays, results, is_general=True) for it in each)
            first = next(filter(None, recorded), None)
            found.append(first and first._replace(narrowest=narrowest(kernel.call, results)))
        return found[0]

    return definition


@lru_cache(1024)
def _definitions(*key: object) -> list[Expansion | None]:
    return []


def _record(
    kernel: AtenKernel,
    decomposition: Any,
    arrays: Sequence[Array],
    results: Sequence[Array],
    *,
    is_general: bool = False,
) -> Expansion | None:
    """None if the decomposition gives no result that is bad where the operator's is.

    One that `is_general` has not looked at any element, and need only give the right shapes.
    """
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
    if is_general and (recorder.looks or any(call.kind is CallKind.READOUT for call in recorder.calls)):
        return None
    positions = [
        at
        for at, (part, real) in enumerate(zip(parts, results))
        if part is not None and (part.shape == real.shape if is_general else _agree(to_array(part), real))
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
    function = as_function(writer.emitter.block, values, "inside")
    return Expansion(prepare_region(function.regions[0]), positions)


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
