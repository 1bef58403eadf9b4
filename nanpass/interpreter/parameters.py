"""The arrays that a function takes, and messages about inputs that do not match them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import TupleType, UnrankedMemRefType, UnrankedTensorType
from xdsl.ir import Attribute, BlockArgument, Operation

from nanpass.errors import InputError, UnsupportedError
from nanpass.ir.attributes import decoded
from nanpass.ir.functions import signature
from nanpass.ir.locations import location_name
from nanpass.ir.types import argument_type, dtype_of, shape_of
from nanpass.scalars.elements import DType

_MOST_SHOWN = 40
# The attributes that name a result.
RESULT_NAME, JAX_RESULT_NAME = "nanpass.name", "jax.result_info"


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
            if str(parameter.type).startswith("!torch."):
                problem += '; export with output_type="linalg-on-tensors" or "tosa"'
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


def is_token(type_: Attribute) -> bool:
    return str(type_) in ("!stablehlo.token", "!mhlo.token")


def _array_types(type_: Attribute) -> Iterator[Attribute]:
    if isinstance(type_, TupleType):
        for part in type_.types:
            yield from _array_types(part)
    elif not is_token(type_):
        yield type_
