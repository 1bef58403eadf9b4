"""The `jax.Ref`s that a function is given or closes over.

JAX makes each one an argument of the program, and also a result after all the others.
"""

from collections.abc import Sequence
from typing import Any

import jax
from xdsl.ir import Operation, SSAValue

from nanpass.errors import UnsupportedError
from nanpass.interpreter.parameters import Parameters
from nanpass.ir.functions import returned_values, set_results
from nanpass.jax import internals


def remove_ref_results(name: str, traced: Any, lowered: Any, entry: Operation) -> None:
    """A Ref that is only read is no result."""
    count = len(internals.ref_positions(lowered))
    if count and internals.writes_to_ref(traced):
        raise UnsupportedError(f"nanpass.jax.{name} cannot check a function that writes to a `jax.Ref`")
    if count:
        set_results(entry, returned_values(entry)[:-count], entry.properties.get("res_attrs"))


def ref_arguments(lowered: Any, entry: Operation) -> list[SSAValue]:
    given = Parameters(entry).all[len(internals.hoisted_constants(lowered)) :]
    return [given[position].argument for position in internals.ref_positions(lowered)]


def dereferenced(leaves: Sequence[Any]) -> list[Any]:
    """With what each Ref holds now."""
    return [leaf[...] if isinstance(leaf, jax.Ref) else leaf for leaf in leaves]
