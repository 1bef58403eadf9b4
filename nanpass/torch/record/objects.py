"""Finds the tensors in Python objects, and names them by the way that leads there."""

import dataclasses
import functools
import inspect
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from traceback import walk_stack
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from nanpass.ir.locations import Place
from nanpass.report.sources import is_framework
from nanpass.torch import internals

Named = tuple[str, Any]

_ATOMS = (str, bytes, int, float, complex, type(None), type, ModuleType, np.ndarray, np.generic)
_CONTAINERS = (list, tuple, deque, Mapping, torch.Tensor)
# A search ends at these; their owner knows better how to name what they hold.
_ENDS = (torch.Tensor, torch.nn.Module, torch.optim.Optimizer)


def arguments_by_name(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[Named]:
    try:
        signature = inspect.signature(function.forward if isinstance(function, torch.nn.Module) else function)
        bound = signature.bind(*args, **kwargs).arguments
    except (TypeError, ValueError):
        return [*((f"args[{at}]", value) for at, value in enumerate(args)), *kwargs.items()]
    named: list[Named] = []
    for name, value in bound.items():
        is_keywords = signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
        named += value.items() if is_keywords else [(name, value)]
    return named


def variables_in_sight() -> list[Named]:
    """Those of the functions that are running, with the user's own first."""
    frames = (frame for frame, _ in walk_stack(sys._getframe()) if not internals.is_plumbing(frame.f_code))
    others = [frame for frame in frames if not frame.f_globals.get("__name__", "").startswith("nanpass.")]
    others.sort(key=lambda frame: is_framework(Place(frame.f_code.co_filename, 0, 0)))
    return [item for frame in others for item in list(frame.f_locals.items()) if item[0].isidentifier()]


def contents(roots: Iterable[Named], *, into_objects: bool = True) -> Iterator[Named]:
    """All that the values hold, depth first: tensors, modules, optimizers, numbers and arrays.

    Containers and dataclasses are always opened. One that is met twice is opened once, unless it is a tuple.
    """
    pending, seen = [iter(roots)], dict[int, Any]()
    while pending:
        for name, value in pending[-1]:
            if isinstance(value, _ATOMS) or _is_end(value):
                yield name, value
                continue
            is_new = isinstance(value, tuple) or id(value) not in seen
            is_container = isinstance(value, _CONTAINERS) or dataclasses.is_dataclass(value)
            if is_new and (is_container or (into_objects and not inspect.isroutine(value))):
                seen[id(value)] = value
                pending.append(_parts(name, value))
                break
        else:
            pending.pop()


class Search:
    """Looks for tensors, modules and optimizers, nearest first. It gives up on a large graph of objects."""

    def __init__(self, most_objects: int) -> None:
        self._most = most_objects
        self._seen: dict[int, Any] = {}

    @property
    def seen(self) -> list[Any]:
        """Every object that it has come by."""
        return list(self._seen.values())

    def __call__(self, roots: Iterable[Named]) -> Iterator[Named]:
        """What no earlier call has found."""
        pending, budget = deque([iter(roots)]), self._most
        while pending and budget > 0:
            # No one list, such as a data set's, may use up the budget.
            for _, (name, value) in zip(range(self._most // 10), pending.popleft()):
                budget -= 1
                if isinstance(value, _ATOMS) or id(value) in self._seen or _is_own(value):
                    continue
                self._seen[id(value)] = value
                if _is_end(value):
                    yield name, value
                else:
                    pending.append(_parts(name, value))


def is_initialised_tensor(value: Any) -> bool:
    """A lazy module's parameter is none before the module's first call."""
    return isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value)


def _is_own(value: Any) -> bool:
    """nanpass's own ways to a tensor are no names for it."""
    return str(type(value).__module__).startswith("nanpass.torch")


def _is_end(value: Any) -> bool:
    wraps = isinstance(value, torch.Tensor) and internals.dispatches_itself(type(value))
    return isinstance(value, _ENDS) and not wraps


def _parts(name: str, value: Any) -> Iterator[Named]:
    if isinstance(value, dict):
        yield from ((f"{name}[{_key(key)}]", item) for key, item in list(value.items()))
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        yield from ((f"{name}.{field}", item) for field, item in zip(value._fields, value))
    elif isinstance(value, list | tuple | deque | set | frozenset):
        yield from ((f"{name}[{at}]", item) for at, item in enumerate(list(value)))
    elif isinstance(value, FunctionType):
        yield from _variables(value)
    elif isinstance(value, MethodType):
        yield from (("self", value.__self__), (name, value.__func__))
    elif isinstance(value, functools.partial):
        yield from ((name, value.func), (f"{name}.args", value.args), *value.keywords.items())
    else:
        # A mapping of the user's own is not iterated, since that may load data.
        is_mapping = isinstance(value, Mapping)
        for key, item in attributes(value):
            yield (name if is_mapping and type(item) is dict else f"{name}.{key}".lstrip(".")), item


def attributes(value: Any) -> Iterator[Named]:
    """Without running any code of the object's own."""
    with suppress(AttributeError):
        yield from list(object.__getattribute__(value, "__dict__").items())
    for kind in type(value).__mro__:
        for key, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if isinstance(slot, MemberDescriptorType):
                with suppress(AttributeError):
                    yield key, slot.__get__(value)


def _key(key: Any) -> str:
    return repr(key) if isinstance(key, str | int) else "…"


def _variables(function: FunctionType) -> Iterator[Named]:
    """What the function can name: its closure and, in the user's own code, its globals."""
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # the variable is not set yet
            yield name, cell.cell_contents
    if code.co_filename.startswith("<") or not is_framework(Place(code.co_filename, 0, 0)):
        yield from (
            (name, function.__globals__[name]) for name in _names(code) if name in function.__globals__
        )


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def parameters_of(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]
