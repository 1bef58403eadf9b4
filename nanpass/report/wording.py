"""Turns the tracer's verdicts into findings."""

from nanpass.origins.findings import Evidence, Finding
from nanpass.origins.ledger import Verdict
from nanpass.origins.samples import sample
from nanpass.origins.stack_indices import stack_indices
from nanpass.report.chains import links
from nanpass.report.messages import message
from nanpass.report.selects import unused_branch_hint
from nanpass.scalars.elements import mlir_name


def finding(verdict: Verdict) -> Finding:
    origin, site = verdict.origin, verdict.origin.site
    element = sample(origin, verdict.number)
    words, hint = message(origin, element)
    return Finding(
        severity=verdict.severity.value,
        op=site.name,
        value=origin.fault.value,
        message=words,
        index=element.index,
        locations=site.locations(),
        chain=tuple(links(origin.fault.value, verdict.chain)),
        type=mlir_name(origin.result.dtype),
        shape=element.shape,
        count=element.count,
        iterations=origin.iterations,
        stack_indices=stack_indices(site, origin.iterations),
        backward=site.is_backward,
        hint=unused_branch_hint(verdict.chain) or hint,
        within=site.within,
        scope=site.scope,
        device=site.rank if origin.device is None else origin.device,
        source_places=site.source_places(),
        file_place=site.file_place,
        call_places=site.file_places()[1:],
        evidence=Evidence(origin, element),
    )
