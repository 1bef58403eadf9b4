"""The calls whose work would not be seen. They are refused, so that none is called clean."""

import inspect
from typing import Any

from nanpass.errors import UnsupportedError
from nanpass.torch import internals


def refuse_transformation(name: str) -> None:
    if internals.is_transformed():
        raise UnsupportedError(
            f"nanpass.torch.{name} cannot look at values under torch.vmap, torch.func.grad or another "
            f"transformation. Apply it last, as in {name}(torch.func.grad(f){', x' * (name == 'explain')})"
        )


def refuse_lazy_function(name: str, function: Any) -> None:
    if inspect.isgeneratorfunction(function):
        raise _lazy(name, "a generator")
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise _lazy(name, "an `async def`")


def refuse_lazy_result(name: str, result: Any) -> None:
    """For such a function behind a decorator, a lambda or a module's `forward`."""
    if inspect.isgenerator(result):
        raise _lazy(name, "a generator")
    if inspect.iscoroutine(result):
        result.close()  # or Python would warn that it was never awaited
    if inspect.iscoroutine(result) or inspect.isasyncgen(result):
        raise _lazy(name, "an `async def`")


def _lazy(name: str, what: str) -> UnsupportedError:
    return UnsupportedError(
        f"nanpass.torch.{name} cannot follow {what}, whose body runs after the call has returned. "
        "Give it a plain function: the step inside, or one that runs the whole to its end"
    )
