"""Reads JAX's name stack, such as `jit(f)/transpose(jvp(Net))/block_2/div`, in an op's location."""

import re

from xdsl.ir import Attribute

from nanpass.ir.locations import location_name


def scope_in_location(location: Attribute) -> str | None:
    """The names in the stack, without the transformations and the primitive at its end."""
    stack = re.sub(r"\bp?jit\([^()]*\)|\w+\(|\)", "", location_name(location) or "")
    return "/".join(filter(None, stack.split("/")[:-1])) or None


def is_backward_location(location: Attribute) -> bool:
    """JAX names an op of a gradient's backward pass `transpose(jvp(…))/…`."""
    return "transpose(jvp(" in (location_name(location) or "")
