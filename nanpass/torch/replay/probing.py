"""Finds by experiment which result elements an operand's elements enter, for an op known only by its kernel.

The kernel is run on operands whose bad elements are all set to 1, and then again with NaNs at the elements in
question. What differs between the two runs is what those elements reach.

    avg_pool([NaN, 2, 3, 4])    [1, 2, 3, 4] gives [1.5, 3.5], and [NaN, 2, 3, 4] gives [NaN, 3.5]
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from nanpass.causes.taping import TapingMachine
from nanpass.errors import UnsupportedError
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Routine
from nanpass.interpreter.values import Tensor, peek
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array, can_be_bad
from nanpass.scalars.scan import all_finite
from nanpass.semantics.roles import Role
from nanpass.torch.replay.foreign import foreign
from nanpass.torch.replay.kernels import Kernel


def probed(kernel: Kernel, like: Primitive) -> Routine:
    """An op that has the role of `like`."""

    def routine(machine: Machine, *operands: Tensor) -> Sequence[Tensor]:
        if isinstance(machine, TapingMachine):
            return machine.apply_many(foreign(kernel, like), *operands)
        arrays = list(map(peek, operands))
        probe = PlantedRun(kernel, arrays, machine.compute(like, arrays))
        return [machine.apply(probe.primitive(at, like), *operands) for at in range(len(probe.results))]

    return routine


class PlantedRun:
    def __init__(self, kernel: Kernel, arrays: Sequence[Array], results: Sequence[Array]) -> None:
        self._kernel, self._arrays, self.results = kernel, arrays, results
        self._changes: dict[tuple[int, tuple[int, ...], bytes], Sequence[Array] | None] = {}

    def primitive(self, index: int, like: Primitive) -> Primitive:
        """Gives one of the results."""

        def kernel(*arrays: Array) -> Array:
            is_same = all(ours is theirs for ours, theirs in zip(self._arrays, arrays))
            return (self.results if is_same else self._kernel(*arrays))[index]

        reach = None if like.role.is_elementwise else partial(self._reach, index, like.role is Role.OPAQUE)
        return replace(like, kernel=kernel, reach=reach)

    def _reach(self, index: int, is_opaque: bool, position: int, mask: Array, _: Sequence[Array]) -> Array:
        operand, everything = self._arrays[position], np.asarray(mask.max())
        # An unknown kernel gets no NaN where the real run gave it nothing bad.
        if not can_be_bad(operand.dtype) or (is_opaque and all_finite(operand)):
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
