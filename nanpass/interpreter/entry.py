"""Chooses the function to run and fits the arrays to its arguments."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Operation

from nanpass.errors import InputError
from nanpass.interpreter.program import is_defined_function
from nanpass.ir.attributes import decoded
from nanpass.scalars.elements import Array


def find_entry(module: Operation, name: str | None = None) -> Operation:
    for op in module.walk():
        if is_defined_function(op) and decoded(op, "sym_name") == (name or "main"):
            return op
    raise InputError(f"no function is called {name or 'main'}")


def fit_arguments(entry: Operation, arrays: Sequence[object]) -> list[Array]:
    return [np.asarray(array) for array in arrays]
