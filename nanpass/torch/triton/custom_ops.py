"""Finds the custom operators whose Python launches a kernel, so that a recording looks inside them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

_MOST_FUNCTIONS = 200


@cache
def launches_kernel(function: Callable[..., Any]) -> bool:
    """Whether it names one, or names a function that does."""
    if (triton := sys.modules.get("triton")) is None:
        return False
    functions = [function]
    for each in functions:
        for value in _named_by(each) if isinstance(each, FunctionType) else ():
            if issubclass(type(value), triton.KernelInterface):
                return True
            if len(functions) < _MOST_FUNCTIONS:
                functions += [it for it in _functions_of(value) if it not in functions]
    return False


def _functions_of(value: Any) -> list[FunctionType]:
    """Of a class or an object, such as an `autograd.Function` or a module: the methods of that class."""
    if type(value) is FunctionType:
        return [value]
    class_ = value if issubclass(type(value), type) else type(value)
    members = (it.__func__ if type(it) is staticmethod else it for it in vars(class_).values())
    return [it for it in members if type(it) is FunctionType and not _is_torchs(it)]


def _is_torchs(function: FunctionType) -> bool:
    return (function.__module__ or "").startswith("torch.")


def _named_by(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is not set yet
            yield cell.cell_contents
    if _is_torchs(function):  # it only wraps the user's
        return
    names = {*_names(function.__code__)}
    scopes = [function.__globals__]
    for scope in scopes:
        for value in map(scope.get, names):
            if type(value) is ModuleType and not any(vars(value) is it for it in scopes):
                scopes.append(vars(value))
            yield value


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names(constant) if isinstance(constant, CodeType) else ()
