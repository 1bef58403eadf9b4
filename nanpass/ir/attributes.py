"""Attributes as plain Python values, whether or not xDSL knows their dialect."""

import ast
import re
from functools import lru_cache
from typing import Any

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation

from nanpass.errors import UnsupportedError

_REQUIRED: Any = object()
_FIELD = re.compile(r"(\w+)\s*=\s*(\[[^\]]*\]|[^,>]+)")


def attribute(op: Operation, name: str) -> Attribute | None:
    """A property or a discardable attribute: MLIR versions differ on which is which."""
    found = op.properties.get(name)
    return op.attributes.get(name) if found is None else found


def decoded(op: Operation, name: str, default: Any = _REQUIRED) -> Any:
    found = attribute(op, name)
    if found is not None:
        return decode(found)
    if default is _REQUIRED:
        raise UnsupportedError(f"the attribute `{name}` is missing")
    return default


def decode(attr: Attribute) -> Any:
    """Builtin attributes as bool, int, float, str, tuple, dict or array; any other stays as it is."""
    match attr:
        case builtin.IntegerAttr():
            return bool(attr.value.data) if attr.type == builtin.i1 else attr.value.data
        case builtin.StringAttr() | builtin.AffineMapAttr():
            return attr.data
        case builtin.DenseArrayBase():
            values = attr.get_values()
            return tuple(map(bool, values)) if attr.elt_type == builtin.i1 else tuple(values)
        case builtin.ArrayAttr():
            return tuple(decode(item) for item in attr.data)
        case builtin.FloatAttr():
            return attr.value.data
        case builtin.DictionaryAttr():
            return {key: decode(item) for key, item in attr.data.items()}
        case builtin.UnitAttr():
            return True
        case builtin.DenseIntOrFPElementsAttr() | builtin.DenseResourceAttr():
            from nanpass.ir.constants import to_array  # NumPy is not needed to read and print

            return to_array(attr)
    return attr


def enum_case(attr: Attribute | str) -> str:
    """`LT` of `#stablehlo<comparison_direction LT>`; `parallel` of `#linalg.iterator_type<parallel>`."""
    return re.findall(r"\w+", str(attr))[-1]


def fields(attr: Attribute) -> dict[str, Any]:
    """The fields of `#dialect.name<a = [0, 1], b = 2>`. Lists become tuples, and unknown text stays text."""
    return {key: _literal(text.strip()) for key, text in _FIELD.findall(str(attr))}


@lru_cache(1024)
def _literal(text: str) -> Any:
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
    return tuple(value) if isinstance(value, list) else value


def fastmath_flags(op: Operation) -> frozenset[str]:
    """The op's fast-math flags, with `fast` spelled out."""
    attr = attribute(op, "fastmath") or attribute(op, "fastmathFlags")
    if attr is None:
        return frozenset()
    flags = frozenset(re.findall(r"\w+", str(attr).partition("<")[2])) - {"none", "fastmath"}
    return (
        frozenset({"reassoc", "nnan", "ninf", "nsz", "arcp", "contract", "afn"}) if "fast" in flags else flags
    )
