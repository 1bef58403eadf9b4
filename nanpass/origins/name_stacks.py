"""Reads JAX's name stacks, such as `jit(f)/transpose(jvp(Net))/block_2/div`, in ops' locations.

Each function takes an op and then the calls around it, innermost first. Within a called function, a stack
starts afresh.
"""

import re
from collections.abc import Sequence
from itertools import combinations

from xdsl.ir import Operation

from nanpass.ir.locations import location_name

_PART = re.compile(r"(?:\([^()]*\)|[^/])+")
# A transformation wraps the name that follows it. `jit` wraps a function's name, which is no layer.
_JITTED = re.compile(r"(?<!\w)p?(jit|map)\([^()]*\)")
_FUNCTION = re.compile(r"(?<!\w)p?jit\(([^()]*)\)\)*$")
_TRANSFORMED = re.compile(r"(?:jvp|transpose|vmap)\((.*)\)")
_TRANSPOSED = re.compile(r"(?<!\w)transpose\(")
# The names that JAX adds for its own control flow, and an einsum's subscripts.
_OWN = re.compile(
    r"(?<![^/])(while/(body_pred|body|cond)|cond/branch_\d+_fun|checkpoint|rematted_computation|shard_map"
    r"|[\w., ]*(,|->)[\w., >-]*)(?![^/])"
)


def _stacks(path: Sequence[Operation]) -> list[str]:
    return [location_name(op.location) or "" for op in reversed(path)]


def scope_of(path: Sequence[Operation]) -> str | None:
    """The names that the user or the user's library gave."""
    parts = [
        part for stack in _stacks(path) for part in _PART.findall(stack)[:-1]
    ]  # the last is the op's own
    names = [name for name in map(_bare, _said_once(parts)) if name]
    return "/".join(filter(None, _OWN.sub("", "/".join(names)).split("/"))) or None


def _bare(part: str) -> str:
    name = _JITTED.sub("", part)
    while match := _TRANSFORMED.fullmatch(name):
        name = match[1]
    return name


def _said_once(parts: list[str]) -> list[str]:
    """The backward pass of a checkpoint says twice where it is: `transpose(jvp(Net))/a/jvp(Net)/a/…`."""
    names = list(map(_bare, parts))
    for first, again in combinations(range(len(parts)), 2):
        is_restart = "transpose(" in parts[first] and "jvp(" in parts[again]
        if is_restart and names[first:again] == names[again : 2 * again - first]:
            return parts[:again] + _said_once(parts[2 * again - first :])
    return parts


def is_recomputed(path: Sequence[Operation]) -> bool:
    return any("rematted_computation" in stack for stack in _stacks(path))


def is_transposed(path: Sequence[Operation]) -> bool:
    """Whether the op runs in a backward pass."""
    return any(map(_TRANSPOSED.search, _stacks(path))) and not is_recomputed(path)


def is_differentiated(path: Sequence[Operation]) -> bool:
    return any("jvp(" in stack for stack in _stacks(path))


def function_called(call: Operation) -> str | None:
    """The name of the jitted function that this op calls."""
    found = _FUNCTION.search(location_name(call.location) or "")
    return found[1] if found else None
