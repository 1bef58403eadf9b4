"""The values that may hold a bad element which the user has allowed, and so cannot simply be checked."""

from collections.abc import Collection, Iterator, Mapping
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
    """`calls` is what `specialise_calls` gave."""

    def is_allowed(site: Site) -> bool:
        return site.name in names and AllowedOrigin(site.name, site.locations, site.scope) in origins

    names, block = {origin.op for origin in origins}, entry.regions[0].blocks[0]
    ops = {op for op, path in calls.items() if host_of(op) is op and is_allowed(Site(op, path))}
    pending: list[SSAValue] = [it for it in block.args if is_allowed(Site(entry, argument=it))]
    for op, path in calls.items():
        if role_of(op) is Role.CONSTANT:
            # JAX makes one constant of many, so it is allowed only for the ops that read it there.
            readers = list(_readers(op.results[0], flow))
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


def _readers(value: SSAValue, flow: Flow) -> Iterator[Operation]:
    for use in value.uses:
        if flow.references.callee(use.operation) is None:
            yield use.operation
        else:
            for argument in flow.targets(use.operation, use.index):
                yield from _readers(argument, flow)


def _only_places(op: Operation) -> bool:
    return role_of(op) in (Role.MOVE, Role.SELECT, Role.CAST)


def is_literal(value: SSAValue, flow: Flow) -> bool:
    """Whether it is a constant, perhaps broadcast or converted."""
    value = _as_passed(value, flow)
    while isinstance(value, OpResult) and len(value.op.operands) == 1 and _only_places(value.op):
        value = _as_passed(value.op.operands[0], flow)
    return is_constant(value, flow)


def is_constant(value: SSAValue, flow: Flow) -> bool:
    value = _as_passed(value, flow)
    return isinstance(value, OpResult) and role_of(value.op) is Role.CONSTANT


def _as_passed(value: SSAValue, flow: Flow) -> SSAValue:
    while len(sources := flow.sources(value)) == 1:
        value = sources[0]
    return value
