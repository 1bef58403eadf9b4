"""The status that a lowered program returns, and how to read it. docs/lowering.md specifies the format."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from xdsl.ir import Operation

from nanpass.errors import InputError, ProgramError, UnsupportedError
from nanpass.ir.attributes import decoded
from nanpass.ir.ops import op_name
from nanpass.scalars.elements import Array

VERSION = 1
VERSION_ATTRIBUTE, LABELS_ATTRIBUTE = "nanpass_status.version", "nanpass_status.labels"

# What a value holds, or what a check found, is a sum of these: its "kinds".
NAN, POSITIVE_INF, NEGATIVE_INF, CONDITION = 1, 2, 4, 8
INF = POSITIVE_INF | NEGATIVE_INF
KIND_NAMES = {NAN: "nan", POSITIVE_INF: "+inf", NEGATIVE_INF: "-inf", CONDITION: "condition"}
KINDS_END = 16


def first_failure_base(number: int) -> int:
    """What `status[0]` holds, less the kinds, when the check of this number fails first."""
    return KINDS_END * (1 + number)


@dataclass(frozen=True)
class Failure:
    """A check that failed: its position in the table of labels, and each kind of value that it found."""

    check: int
    label: str
    kinds: tuple[str, ...]

    @property
    def kind(self) -> str:
        """The worst of `kinds`."""
        return self.kinds[0]

    def __str__(self) -> str:
        words = {"nan": "NaN", "condition": "a failed condition"}
        return f"{' and '.join(words.get(kind, kind) for kind in self.kinds)} in `{self.label}`"


@dataclass(frozen=True)
class Status:
    """True if a check failed. `failures` are in the order of the table, and `first` failed first."""

    first: Failure | None
    failures: tuple[Failure, ...]

    def __bool__(self) -> bool:
        return bool(self.failures)


def decode_status(module: Operation | Sequence[str], status: ArrayLike) -> Status:
    """Reads the last result of a function lowered in status mode, given its module or the module's labels."""
    labels = _labels(module) if isinstance(module, Operation) else module
    array = np.asarray(status)
    if array.dtype != np.int32 or array.shape != (1 + len(labels),):
        raise InputError(
            f"the status of this module is an int32 array of shape ({1 + len(labels)},), "
            f"not {array.dtype} of shape {array.shape}"
        )
    head, flags = int(array[0]), array[1:]
    failed: list[int] = np.flatnonzero(flags).tolist()
    failures = {check: Failure(check, labels[check], kind_names(int(flags[check]))) for check in failed}
    first = failures.get(head // KINDS_END - 1)
    consistent = head == 0 and not failures if first is None else head % KINDS_END == flags[first.check]
    if not consistent or ((flags < 0) | (flags >= KINDS_END)).any():
        raise InputError("the array is not a status of this module")
    return Status(first, tuple(failures.values()))


def failure_in_results(function: Operation, results: Sequence[Array]) -> ProgramError | None:
    """The first failed check that the results name, if the function was lowered in status mode."""
    module = function.parent_op()
    if module is None or LABELS_ATTRIBUTE not in module.attributes or not results:
        return None
    if results[-1].dtype != np.int32 or results[-1].shape != (1 + len(_labels(module)),):
        return None  # a private function that runs no check
    status = decode_status(module, results[-1])
    if status.first is None:
        return None
    count = len(status.failures)
    return ProgramError(
        f"{status.first}" + (f" (the first of {count} checks that failed)" if count > 1 else "")
    )


def kind_names(kinds: int) -> tuple[str, ...]:
    return tuple(name for bit, name in KIND_NAMES.items() if kinds & bit)


def _labels(root: Operation) -> tuple[str, ...]:
    modules = [root] if LABELS_ATTRIBUTE in root.attributes else root.walk()
    tables = [op for op in modules if op_name(op) == "builtin.module" and LABELS_ATTRIBUTE in op.attributes]
    if not tables:
        raise InputError("the module has no table of checks: `nanpass-lower{mode=status}` adds one")
    if len(tables) > 1:
        raise InputError(
            "several nested modules have a table of checks: pass the one that holds the function"
        )
    version = decoded(tables[0], VERSION_ATTRIBUTE, None)
    if version != VERSION:
        raise UnsupportedError(f"the module's status has version {version}; this nanpass reads {VERSION}")
    labels: tuple[str, ...] = decoded(tables[0], LABELS_ATTRIBUTE)
    return labels
