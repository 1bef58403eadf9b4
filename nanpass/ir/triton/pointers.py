"""What a flattened kernel does with the memory behind each of its arguments."""

from collections.abc import Iterator, Sequence
from enum import Flag, auto

from xdsl.ir import Operation, SSAValue

from nanpass.errors import UnsupportedError
from nanpass.ir.attributes import decoded
from nanpass.ir.locations import locate
from nanpass.ir.ops import op_name, walk
from nanpass.ir.triton.types import is_pointer


class Access(Flag):
    NONE = 0
    LOAD = auto()
    STORE = auto()
    ATOMIC = auto()

    @property
    def writes(self) -> bool:
        return bool(self & (Access.STORE | Access.ATOMIC))


# Through the first operand.
_ACCESSES = {
    f"tt.{name}": access
    for access, names in {
        Access.LOAD: "load descriptor_load descriptor_gather atomic_load atomic_poll",
        Access.STORE: "store descriptor_store descriptor_scatter",
        Access.ATOMIC: "atomic_rmw atomic_cas atomic_store descriptor_reduce",
    }.items()
    for name in names.split()
}
_FOREIGN = ("tt.elementwise_inline_asm", "tt.extern_elementwise")


def access_of(op: Operation) -> Access:
    return _ACCESSES.get(op_name(op), Access.NONE)


def accesses(kernel: Operation) -> list[Access]:
    """For each argument, all that may happen."""
    found = []
    for argument in kernel.regions[0].block.args:
        access = Access.NONE
        for use in (use for value in _derived([argument]) for use in value.uses):
            if op_name(use.operation) in _FOREIGN:
                access |= Access.LOAD | Access.STORE
            elif use.index == 0:
                access |= access_of(use.operation)
        found.append(access)
    return found


def written_positions(found: Sequence[Access]) -> list[int]:
    """The arguments for which a launch has a result, in the order of those."""
    return [position for position, access in enumerate(found) if access.writes]


def refuse_unknown_memory(kernel: Operation) -> None:
    known = _derived(kernel.regions[0].block.args)
    for op in walk(kernel):
        if access_of(op) and op.operands[0] not in known:
            raise locate(
                UnsupportedError("its address comes from no tensor among the kernel's arguments"), op
            )


def waits_for_others(kernel: Operation) -> bool:
    """Whether a program may act on what another has done, as it does with a lock."""
    return any(
        (op_name(op).startswith("tt.atomic_") or decoded(op, "isVolatile", False))
        and any(result.first_use for result in op.results)
        for op in walk(kernel)
    )


def _derived(arguments: Sequence[SSAValue]) -> set[SSAValue]:
    """The values that may hold an address within one of these."""
    pending = [value for value in arguments if is_pointer(value.type)]
    found = set(pending)
    while pending:
        for use in pending.pop().uses:
            pending += (new := set(_onward(use.operation, use.index)) - found)
            found |= new
    return found


def _onward(op: Operation, position: int) -> Iterator[SSAValue]:
    name, parent = op_name(op), op.parent_op()
    assert parent is not None
    if name == "scf.for":
        yield from (op.regions[0].block.args[position - 2], op.results[position - 3]) if position > 2 else ()
    elif name == "scf.while":
        yield op.regions[0].block.args[position]
    elif name == "scf.condition":
        yield from (parent.regions[1].block.args[position - 1], parent.results[position - 1]) * bool(position)
    elif name == "scf.yield" and op_name(parent) == "scf.while":
        yield parent.regions[0].block.args[position]
    elif name == "scf.yield":
        yield parent.results[position]
        if op_name(parent) == "scf.for":
            yield parent.regions[0].block.args[position + 1]
    elif not (access_of(op) or name == "arith.cmpi" or (name == "tt.addptr" and position)):
        yield from op.results
