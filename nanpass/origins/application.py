"""One result of one primitive, while its marks are worked out."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.values import Tensor, peek
from nanpass.origins.marks import Marks
from nanpass.origins.reach import reached
from nanpass.origins.recorder import Recorder
from nanpass.origins.sites import Site
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array
from nanpass.scalars.scan import all_finite


class Application:
    def __init__(
        self,
        recorder: Recorder,
        primitive: Primitive,
        operands: Sequence[Tensor],
        result: Array,
        saturated: Callable[[], Array | None],
    ) -> None:
        """`saturated` gives the result of the operands' saturated copies, if they have any."""
        self.recorder, self.step = recorder, recorder.machine.step
        self.primitive, self.role = primitive, primitive.role
        self.operands, self.arrays = operands, [peek(operand) for operand in operands]
        self.result, self.finite, self.saturated = result, all_finite(result), saturated
        self.marks: Marks = {}

    @cached_property
    def site(self) -> Site:
        return self.recorder.machine.running_site()

    @cached_property
    def bad(self) -> Array:
        return np.asarray(False if self.finite else ~np.isfinite(widen(compact(self.result))))

    @cached_property
    def nan(self) -> Array:
        return np.asarray(False if self.finite else np.isnan(widen(compact(self.result))))

    def _reached(self, position: int, mask: Array) -> Array:
        return reached(self.primitive, position, np.asarray(mask), self.arrays, self.result)
