"""Calls of the functions that `nanpass-lower` generates."""

from collections.abc import Sequence
from functools import partial
from typing import cast

from xdsl.dialects.builtin import SymbolRefAttr
from xdsl.ir import Operation

from nanpass import status
from nanpass.errors import NanCheckError, ProgramError
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.rows import Routine
from nanpass.interpreter.values import MemRef, Shaped, Tensor, Value, bare, peek
from nanpass.ir.attributes import decoded
from nanpass.scalars.elements import Array


def runtime_call(op: Operation, callee: SymbolRefAttr) -> Routine:
    """The callee runs on bare arrays: it looks at bad elements on purpose, and hands none on."""
    if decoded(op, "nanpass_runtime") == "fail":
        return _fail
    label = decoded(op, "nanpass_label", None)
    if decoded(op, "nanpass_runtime") == "note":
        return partial(_note, callee, label)

    def call(machine: Machine, *arguments: Shaped) -> Sequence[Value]:
        try:
            return machine.untraced().call(callee, list(map(bare, arguments)))
        except NanCheckError as error:
            failure = NanCheckError(error.kind, error.index, error.label if label is None else label)
        machine.fail_check(failure, arguments[0])
        return ()

    return call


def _note(callee: SymbolRefAttr, label: str, machine: Machine, *arguments: Tensor) -> Sequence[Value]:
    """Compiled code fails after the loop. Here the value is still at hand, for the tracer."""
    value, _, _, first, *_ = arguments
    (noted,) = machine.untraced().call(callee, list(map(bare, arguments)))
    if noted != peek(first):
        kinds = int(cast(Array, noted)) % status.KINDS_END
        machine.fail_check(NanCheckError(status.kind_names(kinds)[0], 0, label), value)
    return [first]


def _fail(machine: Machine, kinds: Tensor, index: Tensor, text: MemRef) -> Sequence[Value]:
    """Raises where compiled code prints and aborts."""
    bits, label = int(peek(kinds)), peek(machine.load(text)).tobytes().decode(errors="replace")
    if bits & status.CONDITION:
        raise ProgramError(f"{label} at index {int(peek(index))}")
    raise NanCheckError(status.kind_names(bits)[0], int(peek(index)), label)
