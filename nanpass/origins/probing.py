"""Carries marks through a kernel that is known only by running it, such as a fused PyTorch operator.

Where a bad element enters or leaves it, its expansion is traced. So a softmax's NaN gets the words of the
subtraction in it. The kernel's own values always stand: the expansion only lends its lineage.

Any other result is probed. The kernel is run on operands whose bad elements are all set to 1, and then again
with NaNs at the elements in question. What differs between the two runs is what those elements reach.

    avg_pool([NaN, 2, 3, 4])    [1, 2, 3, 4] gives [1.5, 3.5], and [NaN, 2, 3, 4] gives [NaN, 3.5]
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from nanpass.errors import UnsupportedError
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.values import Tensor, peek
from nanpass.origins.marks import State, marks_of
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array, can_be_bad, is_integer
from nanpass.scalars.scan import all_finite
from nanpass.semantics.roles import Role


def apply_probed(machine: Machine, primitive: Primitive, operands: Sequence[Tensor]) -> Sequence[Tensor]:
    """Hands the machine simpler primitives in the place of this one."""
    arrays = list(map(peek, operands))
    results = machine.compute(primitive, arrays)
    is_finite = all(map(all_finite, results))
    states = {mark.state for operand in operands for mark in marks_of(operand)}
    gives_integer = any(is_integer(result.dtype) for result in results)
    if is_finite and (not states or (states == {State.INTENDED} and not gives_integer)):
        return results  # a mask that has done its work is no finding
    traced: dict[int, Tensor] = {}
    if not (is_finite and all(map(all_finite, arrays))):
        inside = machine.expand(primitive, operands, results)
        traced = {at: _standing(machine, value, results[at]) for at, value in inside.items()}
    for at in primitive.intended:
        if all(map(all_finite, arrays)) or not np.isnan(widen(results[at])).any():
            traced[at] = machine.apply(Primitive(Role.CONSTANT, partial(results.__getitem__, at)))
    probe = _Probe(primitive, arrays, results)
    return [
        traced[at] if at in traced else machine.apply(probe.primitive(at), *operands)
        for at in range(len(results))
    ]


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


class _Probe:
    def __init__(self, whole: Primitive, arrays: Sequence[Array], results: Sequence[Array]) -> None:
        self._whole, self._kernel, self._arrays, self._results = whole, whole.kernel, arrays, results
        self._changes: dict[tuple[int, tuple[int, ...], bytes], Sequence[Array] | None] = {}

    def primitive(self, index: int) -> Primitive:
        """Gives one of the results."""

        def kernel(*arrays: Array) -> Array:
            is_same = all(ours is theirs for ours, theirs in zip(self._arrays, arrays))
            return (self._results if is_same else self._kernel(*arrays))[index]

        reach = None if self._whole.role.is_elementwise else partial(self._reach, index)
        return replace(self._whole, kernel=kernel, reach=reach, is_probed=False)

    def _reach(self, index: int, position: int, mask: Array, _: Sequence[Array]) -> Array:
        operand, everything = self._arrays[position], np.asarray(mask.max())
        # An unknown kernel gets no NaN where the real run gave it nothing bad.
        if not can_be_bad(operand.dtype) or (self._whole.role is Role.OPAQUE and all_finite(operand)):
            return everything
        key = (position, mask.shape, np.packbits(mask != 0).tobytes())
        if key not in self._changes:
            self._changes[key] = self._changed_by(position, mask != 0)
        changes = self._changes[key]
        return everything if changes is None else np.asarray(changes[index] * everything)

    def _changed_by(self, position: int, mask: Array) -> Sequence[Array] | None:
        arrays = list(self._clean)
        arrays[position] = _with(arrays[position], mask, np.nan)
        try:
            pairs = zip(self._kernel(*arrays), self._clean_results)
        except (UnsupportedError, ValueError, IndexError):  # the kernel refuses a NaN, or gives another shape
            return None
        return [np.asarray(_differs(widen(probed), widen(clean))) for probed, clean in pairs]

    @cached_property
    def _clean(self) -> list[Array]:
        return [it if all_finite(it) else _with(it, ~np.isfinite(widen(it)), 1) for it in self._arrays]

    @cached_property
    def _clean_results(self) -> Sequence[Array]:
        return self._kernel(*self._clean)


def _differs(probed: Array, clean: Array) -> Array:
    """An accelerator's sums vary in their last bits from run to run."""
    return np.asarray(~np.isclose(probed, clean, 1e-4, 0) if can_be_bad(probed.dtype) else probed != clean)


def _with(array: Array, mask: Array, value: float) -> Array:
    changed = np.array(array)
    changed[np.broadcast_to(mask, array.shape)] = value
    return changed
