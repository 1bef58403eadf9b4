"""`jax.checkpoint` runs an op again in the backward pass. Its fault is still one fault."""

from collections.abc import Sequence

from nanpass.origins.findings import Finding


def without_recomputed(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """Of a finding and its copies, the first stays. `findings` are worst first, then in order."""
    if not any(finding.is_recomputed for finding in findings):
        return tuple(findings)
    kept: list[Finding] = []
    alike: dict[object, list[Finding]] = {}
    for finding in findings:
        earlier = alike.setdefault(_fault(finding), [])
        if not any(finding.is_recomputed or other.is_recomputed for other in earlier):
            kept.append(finding)
        earlier.append(finding)
    return tuple(kept)


def _fault(finding: Finding) -> object:
    """A loop's copy runs backward, so it may come upon another of the op's faults first."""
    element = () if finding.iterations else (finding.problem, finding.count, finding.index)
    where = finding.op, finding.source_places[:1], finding.scope, finding.backward, finding.device
    return *where, finding.value, finding.shape, element
