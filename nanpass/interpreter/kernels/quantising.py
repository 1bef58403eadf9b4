"""Between floats and the stored integers of a quantised type."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from xdsl.ir import Attribute

from nanpass.errors import ProgramError
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import applying
from nanpass.interpreter.values import Tensor
from nanpass.ir.quantised import Quantisation, quantisation_of
from nanpass.ir.types import element_type
from nanpass.scalars.conversion import round_to, widen
from nanpass.scalars.elements import Array
from nanpass.semantics.arithmetic import MULTIPLY
from nanpass.semantics.bits import native
from nanpass.semantics.roles import Role

_Convert = Callable[[Machine, Tensor], Tensor]


def quantiser(type_: Attribute, rounding: Callable[[Array], Array] = np.rint) -> _Convert:
    """Saturating is what quantising is for, so only a NaN or an inf is lost in it. A NaN gives 0."""
    form = quantisation_of(element_type(type_))

    def exact(array: Array) -> Array:
        return np.asarray(widen(round_to(np.asarray(array), form.expressed)), np.float64)

    def kernel(array: Array) -> Array:
        scales, zero_points = (
            exact(_along(form, part, array.shape)) for part in (form.scales, form.zero_points)
        )
        shifted = exact(exact(exact(widen(array)) / scales) + zero_points)
        stored = np.clip(rounding(np.where(np.isnan(shifted), 0, shifted)), form.least, form.most)
        return np.asarray(stored, np.int64).astype(form.storage)

    primitive = Primitive(Role.CAST, kernel, holds=lambda array: np.asarray(np.isfinite(widen(array))))
    return lambda machine, value: machine.apply(primitive, value)


def dequantiser(type_: Attribute) -> _Convert:
    form = quantisation_of(element_type(type_))
    centre, scale = Primitive(Role.CAST, partial(_centred, form)), applying(MULTIPLY, form.expressed)

    def dequantise(machine: Machine, value: Tensor) -> Tensor:
        scales = round_to(_along(form, form.scales, value.shape), form.expressed)
        return machine.apply(scale, machine.apply(centre, value), scales)

    return dequantise


def _centred(form: Quantisation, stored: Array) -> Array:
    difference = native(stored).astype(np.float64) - _along(form, form.zero_points, stored.shape)
    return round_to(np.asarray(difference), form.expressed)


def _along(form: Quantisation, numbers: Sequence[float], shape: Sequence[int]) -> Array:
    """The scales or the zero points, so that they broadcast to `shape`."""
    array = np.array(numbers, np.float64)
    if form.axis is None:
        return array.reshape(())
    if form.axis >= len(shape) or shape[form.axis] != len(numbers):
        raise ProgramError(
            f"the type has {len(numbers)} scales for axis {form.axis}, but the shape is {list(shape)}"
        )
    return array.reshape([-1] + [1] * (len(shape) - form.axis - 1))
