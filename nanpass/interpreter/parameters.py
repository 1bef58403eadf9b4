"""The arrays that a function takes. An input is converted to fit, unless that would make or hide a NaN."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from xdsl.dialects.builtin import ArrayAttr, TupleType, UnrankedMemRefType, UnrankedTensorType
from xdsl.ir import Attribute, BlockArgument, Operation

from nanpass.errors import InputError, UnsupportedError, warn_user
from nanpass.interpreter.values import Value
from nanpass.ir.attributes import decode, decoded
from nanpass.ir.functions import argument_type, signature
from nanpass.ir.locations import location_name
from nanpass.ir.metadata import RESULT_NAME
from nanpass.ir.ops import op_name
from nanpass.ir.selectors import names_result
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.conversion import round_to
from nanpass.scalars.elements import BOOL, SIGNED, Array, DType, can_be_bad, is_float, is_integer, mlir_name

_MOST_SHOWN = 40
JAX_RESULT_NAME = "jax.result_info"
# Begins the name of a result that a recorded program has handed to Python.
READ_OUT = "result read out"
# Marks an argument or a result that is one of a model's parameters.
IS_PARAMETER = "nanpass.parameter"


@dataclass(frozen=True)
class Parameter:
    position: int
    name: str | None
    type: Attribute
    argument: BlockArgument

    @property
    def dtype(self) -> DType:
        return dtype_of(self.type)

    @property
    def shape(self) -> tuple[int, ...] | None:
        """None if unranked. A dynamic size is negative."""
        is_unranked = isinstance(self.type, UnrankedTensorType | UnrankedMemRefType)
        return None if is_unranked else shape_of(self.type)

    def __str__(self) -> str:
        key = f"arg{self.position}"
        return key if self.name is None else f"{key} ({self.name})"


class Parameters:
    def __init__(self, entry: Operation) -> None:
        self.function = f"@{decoded(entry, 'sym_name')}"
        attributes = dict(enumerate(decoded(entry, "arg_attrs", ())))
        self.all: list[Parameter] = []
        for argument in entry.regions[0].blocks[0].args:
            name = attributes.get(argument.index, {}).get("jax.arg_info")
            name = name or location_name(argument.location) or argument.name_hint
            if name == f"arg{argument.index}" or isinstance(argument.type, TupleType):
                name = None
            for type_ in _array_types(argument_type(argument)):
                self.all.append(Parameter(len(self.all), name, type_, argument))
                self._check_supported(self.all[-1])

    def _check_supported(self, parameter: Parameter) -> None:
        try:
            shape = [max(size, 0) for size in parameter.shape or ()]
            np.broadcast_to(np.empty((), parameter.dtype), shape)  # NumPy bounds the rank and the size
        except (UnsupportedError, ValueError):
            problem = f"{self.function} takes {parameter.type}, which no array can stand for"
            raise UnsupportedError(problem) from None

    def refusal(self, problem: str) -> InputError:
        """The problem, followed by the signature."""
        lines = [f"{parameter}: {parameter.type}" for parameter in self.all[:_MOST_SHOWN]]
        if len(self.all) > _MOST_SHOWN:
            lines.append(f"and {len(self.all) - _MOST_SHOWN} more")
        listed = ", ".join(lines) if len(lines) <= 3 else "\n    " + ",\n    ".join(lines)
        return InputError(f"{problem}\n  signature: {self.function}({listed})")

    def check_count(self, count: int) -> None:
        if count != len(self.all):
            raise self.miscount(f"got {count}")

    def miscount(self, problem: str) -> InputError:
        takes = f"{len(self.all)} input{'s' * (len(self.all) != 1)}"
        return self.refusal(f"{self.function} takes {takes}, but {problem}")

    def check_shape(self, parameter: Parameter, shape: tuple[int, ...]) -> None:
        wanted = parameter.shape
        if wanted is None:
            return
        if len(shape) != len(wanted) or any(0 <= want != have for want, have in zip(wanted, shape)):
            raise self.refusal(f"{parameter} takes {parameter.type}, but the input has shape {shape}")


def result_names(entry: Operation) -> list[str | None]:
    """For each array that the entry gives, the name that JAX or another exporter gave it."""
    attributes = dict(enumerate(decoded(entry, "res_attrs", ())))
    names: list[str | None] = []
    for position, type_ in enumerate(signature(entry).outputs):
        own = attributes.get(position, {})
        name = own.get(RESULT_NAME) or own.get(JAX_RESULT_NAME)
        if not isinstance(name, str) or isinstance(type_, TupleType):
            name = None
        elif name.startswith(("[", ".")):  # older releases of JAX give only the path
            name = f"result{name}"
        names += [name or None for _ in _array_types(type_)]
    return names


def result_labels(entry: Operation) -> list[str]:
    """As findings call the results."""
    return [name or f"result {at}" for at, name in enumerate(result_names(entry))]


def named_results(entry: Operation, patterns: Sequence[str]) -> set[int]:
    """The positions, among the arrays that the entry gives, of those that a pattern names."""
    labels = enumerate(result_labels(entry) if patterns else ())
    return {at for at, label in labels if any(names_result(pattern, label) for pattern in patterns)}


def parameter_results(entry: Operation) -> list[str]:
    """The names of the results that are a model's parameters."""
    return [
        own[RESULT_NAME]
        for own in decoded(entry, "res_attrs", ())
        if {IS_PARAMETER, RESULT_NAME} <= own.keys()
    ]


def is_token(type_: Attribute) -> bool:
    return str(type_) in ("!stablehlo.token", "!mhlo.token")


def _array_types(type_: Attribute) -> Iterator[Attribute]:
    if isinstance(type_, TupleType):
        for part in type_.types:
            yield from _array_types(part)
    elif not is_token(type_):
        yield type_


class Misfit(Exception):
    """The message says what is wrong with "the input"."""


def is_saved_as_void(dtype: DType) -> bool:
    """The .npy format has no name for bf16, FP8 or the sub-byte types."""
    return dtype.type.__module__.startswith("ml_dtypes")


def reads_integers_as_signed(function: Operation) -> bool:
    """In StableHLO and TOSA `i8` is signed. Elsewhere it is only bits, and each op says how to read them."""
    scope = function.parent_op() or function
    return any(op_name(op).startswith(("stablehlo.", "chlo.", "mhlo.", "tosa.")) for op in scope.walk())


def fit_element_type(
    array: Array, dtype: DType, *, is_literal: bool, is_signless: Callable[[], bool]
) -> tuple[Array, str | None]:
    """The array as `dtype`, and a notice if it was converted. Python's own numbers have no type to keep."""
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    if array.dtype == dtype:
        return array, None
    if array.dtype.type is np.void and array.dtype.names is None:
        return _from_void(array, dtype), None
    have, want = _kind(array.dtype), _kind(dtype)
    notice = f"converted from {mlir_name(array.dtype)} to {mlir_name(dtype)}"
    if is_literal and (have, want) in (("integer", "float"), ("integer", "complex"), ("float", "complex")):
        array, have = array.astype(np.float64 if want == "float" else np.complex128), want
    if array.dtype.kind == "u" and SIGNED[8 * array.itemsize] == dtype and is_signless():
        return array.view(dtype), f"the bits of {mlir_name(array.dtype)} are passed as {mlir_name(dtype)}"
    if have == "integer" and want in ("integer", "bool") or is_literal and array.size == 0:
        return _fit_integers(array, dtype), None if is_literal else notice
    if have != want:
        raise Misfit(f"the input is {mlir_name(array.dtype)}")
    fitted = _fit_floats(array, dtype)
    if zeros := np.count_nonzero((fitted == 0) & (array != 0)):
        return fitted, f"{notice}, in which {zeros} small element{'s are' if zeros > 1 else ' is'} zero"
    return fitted, None if is_literal else notice


def _kind(dtype: DType) -> str:
    if is_integer(dtype):
        return "integer"
    return (
        "float" if is_float(dtype) else {"b": "bool", "c": "complex", "f": "float"}.get(dtype.kind, "other")
    )


def _from_void(array: Array, dtype: DType) -> Array:
    if not is_saved_as_void(dtype) or array.itemsize != dtype.itemsize:
        likely = {1: ", which is how NumPy saves FP8", 2: ", which is how NumPy saves bf16"}
        raise Misfit(f"the input is raw {array.itemsize}-byte data{likely.get(array.itemsize, '')}")
    bits = (ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo)(dtype).bits
    if bits < 8 and (array.view(np.uint8) >> bits).any():
        raise Misfit(f"the input is raw data of more than {bits} bits an element")
    return array.view(dtype)


def _fit_integers(array: Array, dtype: DType) -> Array:
    if not array.size:
        return np.empty(array.shape, dtype)
    low, high = (0, 1) if dtype == BOOL else (ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max)
    wide = array.astype(np.int8) if is_saved_as_void(array.dtype) else array
    _refuse_any((wide < low) | (wide > high), wide, f"would overflow {mlir_name(dtype)} ({low} to {high})")
    return wide.astype(dtype)


def _fit_floats(array: Array, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        wide = array.astype(np.float32) if array.itemsize < 4 else array
        fitted = np.asarray(round_to(wide, dtype))
        name, largest = mlir_name(dtype), float(ml_dtypes.finfo(dtype).max)
        too_large = np.isfinite(wide) & (np.abs(wide) > np.float64(largest))
        if can_be_bad(dtype):  # a little above the maximum still rounds to it
            too_large &= ~np.isfinite(fitted)
        _refuse_any(too_large, wide, f"would overflow {name}, whose maximum is {largest:.6g}")
        changed = (np.isnan(wide) != np.isnan(fitted)) | (np.isinf(wide) != np.isinf(fitted))
    _refuse_any(changed, wide, f"{name} cannot hold")
    return fitted


def _refuse_any(mask: Array, array: Array, reason: str) -> None:
    if mask.any():
        index = int(np.argmax(mask))
        raise Misfit(f"the input holds {array.flat[index]} at index {index}, which {reason}")


def fit_arrays(
    entry: Operation, arrays: Sequence[object], notify: Callable[[str], None] = warn_user
) -> list[Array]:
    """One row-major array of the right type for each parameter. `notify` is told of each conversion."""
    parameters = Parameters(entry)
    parameters.check_count(len(arrays))
    fitted = []
    for parameter, given in zip(parameters.all, arrays):
        try:
            array = np.asarray(given)
        except (ValueError, TypeError, RuntimeError) as error:
            raise parameters.refusal(f"{parameter}: the input is no array ({error})") from None
        parameters.check_shape(parameter, array.shape)
        try:
            array, notice = fit_element_type(
                array,
                parameter.dtype,
                is_literal=type(given) in (bool, int, float, complex, list, tuple),
                is_signless=lambda: not reads_integers_as_signed(entry),
            )
        except Misfit as misfit:
            raise parameters.refusal(f"{parameter} takes {parameter.type}, but {misfit}") from None
        if notice is not None:
            notify(f"{parameter}: {notice}")
        fitted.append(np.asarray(array, order="C"))  # a sum's rounding depends on the layout
    return fitted


def fit_arguments(entry: Operation, arrays: Sequence[object]) -> list[Value]:
    """The entry's arguments. A token takes no array, and a tuple takes one for each of its parts."""
    remaining = iter(fit_arrays(entry, arrays))

    def value(type_: Attribute) -> Value:
        if isinstance(type_, TupleType):
            return tuple(map(value, type_.types))
        return None if is_token(type_) else next(remaining)

    return [value(type_) for type_ in signature(entry).inputs]


def attributes_of(argument: BlockArgument) -> dict[str, Any]:
    """Of an argument of the entry."""
    entry = argument.block.parent_op()
    attributes = None if entry is None else entry.properties.get("arg_attrs")
    return dict(decode(attributes.data[argument.index])) if isinstance(attributes, ArrayAttr) else {}


def is_parameter(argument: BlockArgument) -> bool:
    """Whether the entry's argument is one of a model's parameters."""
    return IS_PARAMETER in attributes_of(argument)


def is_writable(argument: BlockArgument) -> bool:
    return bool(attributes_of(argument).get("bufferization.writable", True))
