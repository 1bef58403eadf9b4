"""A report's errors and warnings, in terms of the graph's ops."""

from dataclasses import dataclass

from xdsl.ir import Operation

from nanpass.origins.findings import Finding
from nanpass.origins.sites import Site
from nanpass.repair.op_graph import Numbers, OpGraph, Ops
from nanpass.report.groups import unfold
from nanpass.report.report import Report
from nanpass.transforms.widening.eligibility import unit_of


@dataclass(frozen=True)
class Suspect:
    finding: Finding
    origin: Operation | None
    """None for an argument, or an op that the graph lacks."""
    ops: Ops
    """The origin, and the ops from its cause to it."""
    is_at_edge: bool
    """Whether a conversion that widening had put in made the fault. `ops` are then those that it feeds."""


def suspects(report: Report, graph: OpGraph, numbers: Numbers) -> list[Suspect]:
    return [_suspect(each, graph, numbers) for each in unfold(report.findings) if each.severity != "note"]


def _suspect(finding: Finding, graph: OpGraph, numbers: Numbers) -> Suspect:
    def find(site: Site) -> Operation | None:
        op: Operation | None = unit_of(site.op)
        while op is not None and op not in numbers:  # a conversion stands just after its source
            op = op.prev_op
        return None if op is None else graph.find(op, site.calls, numbers)

    if finding.evidence is None or (site := finding.evidence.origin.site).argument is not None:
        return Suspect(finding, None, set(), is_at_edge=False)
    origin = find(site)
    if unit_of(site.op) not in numbers:
        return Suspect(finding, origin, set() if origin is None else graph.consumers(origin), is_at_edge=True)
    # Where no precision was lost, a cause only says where a value came from.
    path = () if finding.cause is None or finding.cause.kind == "exact" else finding.cause.sites
    ops = {op for op in (origin, *map(find, path)) if op is not None and op in graph.nodes}
    return Suspect(finding, origin, ops, is_at_edge=False)
