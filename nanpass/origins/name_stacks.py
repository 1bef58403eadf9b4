"""Reads JAX's name stacks, such as `jit(f)/transpose(jvp(Net))/block_2/div`, in ops' locations.

Each function takes an op and then the calls around it, innermost first. Within a called function, a stack
starts afresh.
"""

import re
from collections.abc import Sequence
from itertools import combinations

from xdsl.ir import Operation

from nanpass.interpreter.rows import function_of, role_of
from nanpass.ir.attributes import decoded
from nanpass.ir.locations import location_name, source_places
from nanpass.semantics.arithmetic import DIVIDE, MULTIPLY
from nanpass.semantics.roles import Role
from nanpass.semantics.transcendental import RSQRT, SQRT

_PART = re.compile(r"(?:\([^()]*\)|[^/])+")
# A transformation wraps the name that follows it. `jit` wraps a function's name, which is no layer.
_JITTED = re.compile(r"(?<!\w)p?(jit|map)\([^()]*\)")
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


def is_derivative(path: Sequence[Operation]) -> bool:
    """Whether the op belongs to the derivative of its source line, and not to the line itself."""
    stack = "/".join(_stacks(path))
    if _TRANSPOSED.search(stack) and not is_recomputed(path):
        return True
    return "jvp(" in stack and _is_slope_of_root(path[0])


def _is_slope_of_root(op: Operation) -> bool:
    """JAX works out 0.5 / sqrt(x) and rsqrt(x) / x in the forward pass, under the root's own location."""
    if function_of(op) is not DIVIDE:
        return False
    top, bottom = (operand.owner for operand in op.operands)
    if isinstance(top, Operation) and function_of(top) is MULTIPLY and _places(top) == _places(op):
        top = top.operands[1].owner  # from JAX 0.12.2, -0.5 is multiplied in first
    if isinstance(top, Operation) and function_of(top) is RSQRT and top.operands[0] is op.operands[1]:
        return _places(top) == _places(op)
    is_root = isinstance(bottom, Operation) and function_of(bottom) is SQRT and _places(bottom) == _places(op)
    while isinstance(top, Operation) and role_of(top) is Role.MOVE:
        top = top.operands[0].owner
    is_constant = isinstance(top, Operation) and role_of(top) is Role.CONSTANT
    return is_root and is_constant and bool((decoded(top, "value") == 0.5).all())  # type: ignore[arg-type]


def _places(op: Operation) -> list[object]:
    return list(source_places(op.location))
