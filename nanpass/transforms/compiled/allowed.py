"""The values that may hold a bad element which the user has allowed, and so cannot simply be checked."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from xdsl.ir import Operation, OpResult, SSAValue

from nanpass.analysis.checkable import may_be_bad
from nanpass.analysis.flow import Flow
from nanpass.interpreter.rows import role_of
from nanpass.origins.sites import Site, host_of
from nanpass.semantics.roles import Role


class AllowedOrigin(NamedTuple):
    """All that `allow` looks at. So any op that has the same is allowed too."""

    op: str
    locations: tuple[str, ...]
    scope: str | None


class Allowed(NamedTuple):
    ops: set[Operation]
    """What these make is allowed."""
    values: set[SSAValue]
    """Their results, the allowed arguments, and all that is computed from those."""


def find_allowed(
    entry: Operation,
    flow: Flow,
    calls: Mapping[Operation, tuple[Operation, ...]],
    origins: Collection[AllowedOrigin],
) -> Allowed:
    """In a function whose calls are inlined. `calls` is what `inline_calls` gave."""

    def is_allowed(site: Site) -> bool:
        return site.name in names and AllowedOrigin(site.name, site.locations, site.scope) in origins

    names, block = {origin.op for origin in origins}, entry.regions[0].blocks[0]
    ops = {op for op, path in calls.items() if host_of(op) is op and is_allowed(Site(op, path))}
    pending: list[SSAValue] = [it for it in block.args if is_allowed(Site(entry, argument=it))]
    for op, path in calls.items():
        if role_of(op) is Role.CONSTANT:
            # JAX makes one constant of many, so it is allowed only for the ops that read it there.
            readers = [use.operation for use in op.results[0].uses]
            sites = (Site(op, path, reader=Site(reader, calls.get(reader, ()))) for reader in readers)
            ops.update(
                reader for reader, site in zip(readers, sites) if is_allowed(site) and _only_places(reader)
            )
    pending += (result for op in ops if role_of(op) is not Role.CONTROL for result in op.results)
    values: set[SSAValue] = set()
    while pending:
        if (value := pending.pop()) not in values and may_be_bad(value):
            values.add(value)
            for use in value.uses:
                is_copied = role_of(use.operation) is Role.CONTROL
                pending += flow.targets(use.operation, use.index) if is_copied else use.operation.results
    return Allowed(ops, values)


def _only_places(op: Operation) -> bool:
    return role_of(op) in (Role.MOVE, Role.SELECT, Role.CAST)


def is_literal(value: SSAValue) -> bool:
    """Whether it is a constant, perhaps broadcast or converted."""
    while isinstance(value, OpResult) and len(value.op.operands) == 1 and _only_places(value.op):
        value = value.op.operands[0]
    return is_constant(value)


def is_constant(value: SSAValue) -> bool:
    return isinstance(value, OpResult) and role_of(value.op) is Role.CONSTANT
