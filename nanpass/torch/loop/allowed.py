"""The lines whose findings a report has shown to be allowed, in a form that is quick to test at each op."""

from nanpass.ir import metadata
from nanpass.ir.locations import source_places
from nanpass.ir.selectors import names_place, names_scope
from nanpass.origins.findings import Finding
from nanpass.report.report import Report
from nanpass.torch.build.locations import Locations, identities
from nanpass.torch.record.calls import Call
from nanpass.torch.record.recording import Recording
from nanpass.torch.record.stacks import Stacks


class AllowedSites:
    def __init__(self, patterns: tuple[str, ...]) -> None:
        self._patterns = patterns
        self._operators: set[str] = set()
        self._sites: dict[object, object] = {}
        """Each value keeps alive what its key has the ids of."""

    def has(self, stacks: Stacks, call: Call) -> bool:
        if call.operator is None or call.operator.name not in self._operators or call.stack is None:
            return False
        return _key(stacks, call) in self._sites

    def learn(self, report: Report, recording: Recording) -> None:
        allowed = [finding for finding in report.findings if finding.allowed and self._covers_op(finding)]
        wanted = {(it.within or it.op, it.source_places, it.scope, it.backward) for it in allowed}
        operators, locations = {name for name, *_ in wanted}, Locations(recording.stacks, recording.names)
        for call in recording.recorder.calls:
            if call.operator is not None and call.stack is not None and call.operator.name in operators:
                location, attributes = locations.of(call.stack)
                scope = getattr(attributes.get(metadata.SCOPE), "data", None)
                where = tuple(source_places(location)), scope, metadata.BACKWARD in attributes
                if (call.operator.name, *where) in wanted:
                    self._operators.add(call.operator.name)
                    self._sites[_key(recording.stacks, call)] = recording.stacks.source(call.stack)

    def _covers_op(self, finding: Finding) -> bool:
        """To allow one step of a fused operator, by its name, is not to allow the others."""
        if finding.evidence is not None and not finding.evidence.origin.site.calls:
            return True
        places, scope = finding.locations, finding.scope
        return any(names_place(it, places) or names_scope(it, scope) for it in self._patterns)


def _key(stacks: Stacks, call: Call) -> object:
    assert call.stack is not None
    source = stacks.source(call.stack)
    return id(call.operator), identities(source.frames), id(source.module), source.is_backward
