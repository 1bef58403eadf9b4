"""StableHLO's attributes, and the operands that stand for attributes in its dynamic ops."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.kernels.casts import cast
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.values import Tensor
from nanpass.ir.attributes import attribute, decoded, enum_case
from nanpass.ir.constants import to_array
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.elements import Array, DType


def integers(op: Operation, name: str, default: Sequence[Any] | None = None) -> list[Any]:
    """A list, or a list of pairs, whether it is written `array<i64: ...>` or `dense<...>`."""
    value = decoded(op, name) if default is None else decoded(op, name, default)
    result: list[Any] = np.asarray(value, np.int64).tolist()
    return result


def case(op: Operation, name: str, default: str | None = None) -> str:
    return enum_case(decoded(op, name) if default is None else decoded(op, name, default))


def constant_value(op: Operation) -> Array:
    value = attribute(op, "value")
    if value is None:
        raise UnsupportedError("the attribute `value` is missing")
    return to_array(value)


def static_shape(op: Operation, result: int = 0) -> tuple[int, ...]:
    shape = shape_of(op.results[result].type)
    if any(size < 0 for size in shape):
        raise UnsupportedError("this op needs a static result shape")
    return shape


def used_integers(machine: Machine, value: Tensor) -> Any:
    """An integer, or nested lists of them, that the program computed."""
    return machine.use(value).astype(np.int64).tolist()


def used_shape(machine: Machine, value: Tensor, itemsize: int) -> tuple[int, ...]:
    shape = tuple(used_integers(machine, value))
    if any(size < 0 for size in shape):
        raise ValueError(f"the shape {list(shape)} has a negative size")
    machine.limits.check_size(shape, itemsize)
    return shape


def converted(machine: Machine, value: Tensor, dtype: DType) -> Tensor:
    return value if value.dtype == dtype else machine.apply(cast(value.dtype, dtype), value)


def promoter(op: Operation) -> Callable[[Machine, Sequence[Tensor]], Sequence[Tensor]]:
    """Converts one value a result to that result's element type: a combiner may be wider than its inputs."""
    dtypes = [dtype_of(type_) for type_ in op.result_types]
    return lambda machine, values: [converted(machine, *pair) for pair in zip(values, dtypes, strict=True)]


def backend_config(op: Operation) -> dict[str, Any]:
    """The options of a custom call, where they are a dictionary."""
    configs = (
        decoded(op, name, None) for name in ("backend_config", "mhlo.backend_config", "mhlo.attributes")
    )
    return next((config for config in configs if isinstance(config, dict)), {})
