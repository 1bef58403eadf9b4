"""What a PyTorch operator reads and writes, from its schema and tags."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from nanpass.torch import internals

_COLLECTIVES = ("c10d", "_c10d_functional", "_c10d_functional_autograd")
# These collectives write nothing. Any other that is in place writes its first argument, whatever its schema.
_SENDS = ("send", "barrier", "monitored_barrier", "check_for_nan")
# In place, these set every element without reading it.
_OVERWRITE = "copy fill zero bernoulli cauchy exponential geometric log_normal normal random uniform"
_ALLOCATE = "empty empty_like empty_permuted empty_strided new_empty new_empty_strided"
_FILL_VALUES = ("value", "fill_value", "s")
# Batch norms update these, although their schemas do not say so.
_RUNNING_STATISTICS = ("running_mean", "running_var")
# They give the tensor that they take, although their schemas do not say so.
_UNMARKED_VIEWS = (
    "_unsafe_view",
    "unsafe_split",
    "unsafe_split_with_sizes",
    "wait_tensor",
    "_wrap_tensor_autograd",
)
# They write no element, although their schemas say so.
_BOOKKEEPING = ("record_stream",)
_TESTS, _EQUALITIES, _ORDERS = (
    ("isnan", "isinf", "isposinf", "isneginf"),
    ("eq", "ne"),
    ("lt", "le", "gt", "ge"),
)
_CAST_OPERANDS = {
    **dict.fromkeys(("sum", "nansum", "prod", "cumsum", "cumprod"), "self"),
    **dict.fromkeys(("slice_scatter", "select_scatter", "diagonal_scatter", "as_strided_scatter"), "src"),
}


class Operator:
    """One overload, such as `aten.add_.Tensor`."""

    def __init__(self, overload: Any) -> None:
        self.overload = overload
        schema, tags = internals.schema(overload), getattr(overload, "tags", ())
        namespace, _, name = (schema.name if schema else f"higher_order::{overload.name()}").partition("::")
        self.name = f"{namespace}.{name}"
        self.variant: str = (schema and schema.overload_name) or "default"
        self.in_place = name.endswith("_") and not name.endswith("__")
        self.is_foreach = name.startswith("_foreach_")
        self.base: str = name[len("_foreach_") * self.is_foreach : len(name) - self.in_place]
        """What it computes: `add` for `add`, `add_` and `_foreach_add_`."""
        self.parameters: Sequence[Any] = schema.arguments if schema else ()
        self.names = [parameter.name for parameter in self.parameters]
        self.outs = [parameter.name for parameter in self.parameters if parameter.is_out]

        self.is_collective = namespace in _COLLECTIVES
        self.is_pointwise = torch.Tag.pointwise in tags
        self.is_literal = self.name == "aten.lift_fresh"
        """It hands on a tensor that was just made of Python's numbers or of a NumPy array."""
        self.is_readout = self.name == "aten._local_scalar_dense"
        self.may_test = namespace == "aten" and name in (*_TESTS, *_EQUALITIES, *_ORDERS)
        self.draws_bits = namespace == "aten" and self.base == "bernoulli"
        self.draws_from_seed = self.name in ("prims.inductor_random", "prims.inductor_randint")
        self.allocates = namespace == "aten" and name in _ALLOCATE.split()
        aliases = getattr(overload, "is_view", False) or torch.Tag.inplace_view in tags
        self.is_view = (aliases or name in (*_UNMARKED_VIEWS, *_BOOKKEEPING)) and not self.is_literal
        """Or it touches no element for some other reason."""
        self.unshards = self.name == "fsdp.split_with_sizes_copy"
        """It fills the memory that FSDP frees and allocates again behind the dispatcher's back."""
        self.composite = internals.composite_kernel(overload)
        self.python_bodies = internals.python_bodies(overload)
        self.is_plain_view = self.is_view and self.composite is None and self.variant != "dtype"

        self._is_random = torch.Tag.nondeterministic_seeded in tags
        self._is_pure = namespace == "aten" and name not in ("from_file", "_print")
        declared = [each.name for each in self.parameters if each.alias_info and each.alias_info.is_write]
        self.writes = [
            parameter.name
            for parameter in self.parameters
            if parameter.name in declared
            or (parameter.name in _RUNNING_STATISTICS and "backward" not in name and "no_" not in name)
        ]
        if namespace == "c10d" and self.base not in _SENDS:
            self.writes = self.names[:1]
        self.run = internals.callable_of(overload)
        """Calls it from inside a dispatch mode."""
        if declared and not internals.has_kernel(overload, "ADInplaceOrView"):
            self.run = partial(internals.counting_writes, overload)
        self.cast_operand = _CAST_OPERANDS.get(self.base) if namespace == "aten" else None
        """The argument that it casts to the result's type by itself."""
        self.is_cast = self.base in ("_to_copy", "copy", "fill")
        self.casts_result = self.name == "aten.logspace"
        self.quantizes = namespace == "aten" and name.startswith("quantize_per_")
        self.unread = frozenset([*self.outs, *self._unread_inputs(namespace)])
        """The tensor arguments of which only the shape and type matter."""
        self.numbers = frozenset(each.name for each in self.parameters if self._is_element(each))
        """The arguments in which a Python number stands for an element, and is no option."""

    def _is_element(self, parameter: Any) -> bool:
        kind = str(parameter.type)
        if kind in ("number", "Optional[number]"):
            return parameter.name in _FILL_VALUES or (self.is_pointwise and parameter.name != "alpha")
        return kind == "Tensor"

    def _unread_inputs(self, namespace: str) -> Sequence[str]:
        if namespace == "c10d":
            receives = self.writes and (self.names[0].startswith("output") or self.base.startswith("recv"))
            return self.writes if receives else ()
        if self.base == "_new_zeros_with_same_feature_meta":
            return self.names[:2]
        overwrites = self.base in _OVERWRITE.split() and (self.in_place or self.base in ("copy", "fill"))
        by_example = self.base.endswith("_like") or self.base.startswith("new_")
        return self.names[:1] if namespace == "aten" and (overwrites or by_example) else ()

    def tests(self, args: Sequence[Any]) -> bool:
        """Whether it may ask if its first argument is bad: as `isnan(x)`, `x == x` or `norm < bound` do."""
        if not self.may_test or self.base in _TESTS:
            return self.may_test
        if self.base in _EQUALITIES:
            return args[0] is args[1]
        return not torch.is_tensor(args[1]) and not args[0].dim()

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The given arguments by name, in the schema's order."""
        if not self.names:
            return {str(position): value for position, value in enumerate(args)} | dict(kwargs)
        given = dict(zip(self.names, args))
        if kwargs:
            given.update((name, kwargs[name]) for name in self.names if name in kwargs)
        return given

    def unbind(self, arguments: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """As the dispatcher passes them: a decomposition may have its own names for the positional ones."""
        by_keyword = [parameter.name for parameter in self.parameters if parameter.kwarg_only]
        positional = [value for name, value in arguments.items() if name not in by_keyword]
        return positional, {name: arguments[name] for name in by_keyword if name in arguments}

    def with_defaults(self, arguments: Mapping[str, Any]) -> SimpleNamespace:
        return SimpleNamespace(
            **{each.name: each.default_value for each in self.parameters} | dict(arguments)
        )

    def written(self, arguments: Mapping[str, Any]) -> Sequence[str]:
        if self.writes and arguments.get("training") is False:
            return [name for name in self.writes if name not in _RUNNING_STATISTICS]
        return self.writes

    def can_repeat(self, arguments: Mapping[str, Any]) -> bool:
        """Whether a second call would give the same, and do nothing else."""
        if self._is_random and "dropout_p" in self.names:
            return self._is_pure and not arguments.get("dropout_p")
        return self._is_pure and not self._is_random


# By id, since an overload's own hash is a Python call. An operator keeps its overload alive.
_OPERATORS: dict[int, Operator] = {}


def operator_of(overload: Any) -> Operator:
    return _OPERATORS.get(id(overload)) or _OPERATORS.setdefault(id(overload), Operator(overload))


def leaves(value: Any) -> Iterator[Any]:
    """The items of an argument or a result, through lists and plain tuples."""
    if isinstance(value, list) or type(value) is tuple:
        for item in value:
            yield from leaves(item)
    else:
        yield value


def cloned(value: Any) -> Any:
    """An argument or a result, with a copy of each tensor in it."""
    if isinstance(value, list | tuple):
        return type(value)(map(cloned, value))
    return value.clone() if torch.is_tensor(value) else value
