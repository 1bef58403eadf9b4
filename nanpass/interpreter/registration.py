"""Users' own ops and custom calls."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from xdsl.ir import Attribute, Operation

from nanpass.errors import InputError, UnsupportedError
from nanpass.interpreter.kernels.casts import convert
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Row, register_row
from nanpass.interpreter.tables import on_any_type
from nanpass.interpreter.tables.stablehlo.custom_calls import REGISTERED_TARGETS
from nanpass.interpreter.tables.stablehlo.decoding import backend_config
from nanpass.ir.attributes import decode
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.elements import Array, DType, is_float, mlir_name
from nanpass.semantics.function import Function
from nanpass.semantics.roles import Role


def register_op(name: str, function: Callable[..., Any], *, elementwise: bool = False) -> None:
    """Makes the interpreter run the op called `name`, such as "my.softplus", with `function`.

    `function` is given one read-only array an operand, and returns an array, or a tuple of them for several
    results. It must be pure: it may be called more than once. Each of its keyword-only parameters is given
    the op's attribute of that name. A float result is rounded to the op's result type.

    With `elementwise`, each element of the one result depends only on the operands' elements at its own
    index, and origins are traced per element. Without it, on every element of every operand.
    """
    if "." not in name:
        raise InputError(f"an op's name begins with its dialect, as in `my.{name}`")
    role = Role.ARITHMETIC if elementwise else Role.OPAQUE
    prepare = _Registered(name.partition(".")[2], function, role, _attributes).prepare
    register_row(name, on_any_type(Row(role, prepare, lanewise=elementwise)))


def register_custom_call(target: str, function: Callable[..., Any], *, elementwise: bool = False) -> None:
    """As `register_op`, for `stablehlo.custom_call @target`. Its `backend_config` adds attributes."""
    role = Role.ARITHMETIC if elementwise else Role.OPAQUE
    REGISTERED_TARGETS[target] = _Registered(
        target, function, role, lambda op: _attributes(op) | backend_config(op)
    ).prepare


def _attributes(op: Operation) -> dict[str, Any]:
    return {**op.attributes, **op.properties}


class _Registered:
    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        role: Role,
        attributes: Callable[[Operation], Mapping[str, Any]],
    ) -> None:
        if not callable(function):
            raise InputError(f"{function!r} is not a function")
        self.name, self.function, self.role, self.attributes = name, function, role, attributes
        # A ufunc's keywords are its own options, and other built-in functions may have no signature.
        is_builtin = isinstance(function, np.ufunc) or inspect.isbuiltin(function)
        parameters = () if is_builtin else inspect.signature(function).parameters.values()
        self.keywords = [parameter for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]

    def prepare(self, op: Operation) -> Primitive:
        if op.regions or op.successors:
            raise UnsupportedError("a registered op cannot have regions or successors")
        if self.role is Role.ARITHMETIC and len(op.results) != 1:
            raise UnsupportedError("an op that is registered as elementwise must have one result")
        attributes, options = self.attributes(op), {}
        for keyword in self.keywords:
            if keyword.name in attributes:
                value = attributes[keyword.name]
                value = decode(value) if isinstance(value, Attribute) else value
                options[keyword.name] = str(value) if isinstance(value, Attribute) else value
            elif keyword.default is keyword.empty:
                raise UnsupportedError(f"the attribute `{keyword.name}` is missing")
        types = [(shape_of(type_), dtype_of(type_)) for type_ in op.result_types]
        function = Function(self.name, self.role, partial(self._unrounded, op, options))
        return Primitive(self.role, partial(self._run, options, types), function)

    def _unrounded(self, op: Operation, options: dict[str, Any], *operands: Array) -> Any:
        """For a report, which runs the function again on one element to learn whether it overflowed."""
        own = [operand.astype(dtype_of(type_)) for operand, type_ in zip(operands, op.operand_types)]
        try:
            return self.function(*own, **options)
        except Exception:  # it need only work at the op's own shape, and the finding stands without a reason
            return np.nan

    def _run(
        self, options: dict[str, Any], types: Sequence[tuple[tuple[int, ...], DType]], *operands: Array
    ) -> Any:
        shapes = [operand.shape for operand in operands]
        if self.role is Role.ARITHMETIC and operands:
            shapes = [np.broadcast_shapes(*shapes)] * len(operands)
            types = [(shapes[0], types[0][1])]
        returned = self.function(*map(np.broadcast_to, operands, shapes), **options)  # read-only views
        results = returned if isinstance(returned, tuple) else () if returned is None else (returned,)
        if len(results) != len(types):
            raise UnsupportedError(f"the registered function gave {len(results)} results, not {len(types)}")
        fitted = tuple(_fit(np.asarray(result), *type_) for result, type_ in zip(results, types))
        return fitted[0] if len(fitted) == 1 else fitted


def _fit(array: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    if array.ndim != len(shape) or any(0 <= want != have for want, have in zip(shape, array.shape)):
        raise UnsupportedError(f"the registered function gave the shape {array.shape}, not {shape}")
    if _breadth(array.dtype) > _breadth(dtype):  # converting could hide a NaN
        raise UnsupportedError(
            f"the registered function gave {mlir_name(array.dtype)}, not {mlir_name(dtype)}"
        )
    return convert(array, dtype)


def _breadth(dtype: DType) -> int:
    """Integers and bools, then floats, then complex numbers, then what is no number."""
    return 3 if dtype.kind in "OSUMm" else 2 if dtype.kind == "c" else int(is_float(dtype))
