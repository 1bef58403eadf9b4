"""The lists of ops that pass options take: op names, dialect names, and patterns with `*`."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from xdsl.ir import Operation

from nanpass.ir.ops import op_name
from nanpass.suggestions import did_you_mean
from nanpass.transforms.warn import warn


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(name.startswith(f"{pattern}.") or fnmatchcase(name, pattern) for pattern in patterns)


def warn_of_unmatched(pass_name: str, option: str, patterns: Sequence[str], ops: Iterable[Operation]) -> None:
    names = set(map(op_name, ops)) if patterns else set()
    for pattern in patterns:
        if not any(matches(name, [pattern]) for name in names):
            warn(pass_name, f"`{option}={pattern}` matches no op{did_you_mean(pattern, names, quote='`')}")
