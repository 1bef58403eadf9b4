"""StableHLO's random numbers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from xdsl.ir import Operation

from nanpass.interpreter.kernels.random_bits import philox, three_fry
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Routine, Row, applying
from nanpass.interpreter.tables.stablehlo.decoding import case, static_shape, used_shape
from nanpass.interpreter.values import Tensor
from nanpass.ir.types import dtype_of
from nanpass.scalars.conversion import round_to
from nanpass.scalars.elements import Array, DType, bit_width, is_float
from nanpass.semantics.bits import from_bits
from nanpass.semantics.function import Function
from nanpass.semantics.roles import Role

# The default is that of XLA on a CPU.
_GENERATORS = {"DEFAULT": philox, "PHILOX": philox, "THREE_FRY": three_fry}


def _random_bits(algorithm: str, dtype: DType, shape: Sequence[int], state: Array) -> tuple[Array, Array]:
    words = np.ascontiguousarray(state).view(np.uint64)
    next_state, bits = _GENERATORS[algorithm](words, shape, bit_width(dtype) == 64)
    return next_state.view(state.dtype), from_bits(bits, dtype)


def _rng_bit_generator(op: Operation) -> Primitive:
    arguments = case(op, "rng_algorithm"), dtype_of(op.results[1].type), static_shape(op, 1)
    return Primitive(Role.OPAQUE, partial(_random_bits, *arguments))


def dynamic_rng_bit_generator(op: Operation) -> Routine:
    algorithm, dtype = case(op, "rng_algorithm"), dtype_of(op.results[1].type)

    def routine(machine: Machine, state: Tensor, shape: Tensor) -> Sequence[Tensor]:
        kernel = partial(_random_bits, algorithm, dtype, used_shape(machine, shape, dtype.itemsize))
        return machine.apply_many(Primitive(Role.OPAQUE, kernel), state)

    return routine


def _rng(op: Operation) -> Routine:
    """The specification leaves the numbers open. They are the same in every run."""
    dtype, normal = dtype_of(op.results[0].type), case(op, "rng_distribution") == "NORMAL"

    def uniform(low: Array, high: Array, noise: Array) -> Array:
        start = low.astype(np.float64)
        drawn = start + (high.astype(np.float64) - start) * noise
        drawn = round_to(drawn, dtype) if is_float(dtype) else np.floor(drawn)
        return np.where(drawn == high, low, drawn.astype(low.dtype))  # rounding can reach the open end

    draw = Function(
        "rng",
        Role.ARITHMETIC,
        (lambda mean, deviation, noise: mean + deviation * noise) if normal else uniform,
    )

    def routine(machine: Machine, a: Tensor, b: Tensor, shape_value: Tensor) -> Sequence[Tensor]:
        if _rng not in machine.state:
            machine.state[_rng] = np.random.default_rng(0)
        generator, shape = machine.state[_rng], used_shape(machine, shape_value, 8)
        noise = generator.standard_normal(shape) if normal else generator.random(shape)
        return [machine.apply(replace(applying(draw, dtype), is_repeatable=False), a, b, np.asarray(noise))]

    return routine


ROWS = {
    "rng": Row(Role.OPAQUE, _rng),
    "rng_bit_generator": Row(Role.OPAQUE, _rng_bit_generator),
}
