"""When a run whose updates are skipped has failed."""

import math

from nanpass.origins.overflows import overflowed
from nanpass.report.groups import unfold
from nanpass.report.report import Report

MOST_SKIPS = 25


def steps_to_find_scale(report: Report) -> int:
    """If a loss scale is falling and may yet mend the fault, how many more steps bring it to 1. Else 0."""
    failing = [finding for finding in unfold(report.findings) if finding.severity != "note"]
    if report.history is None or not all(it.evidence and overflowed(it.evidence.origin) for it in failing):
        return 0
    for series in report.history.series:
        values = report.history.known(series)[1][-3:]
        is_scalar = math.prod(series.shape) == 1
        is_falling = is_scalar and len(values) == 3 and values[0] > values[1] > values[2] > 1
        if is_falling and math.isclose(values[0] / values[1], factor := values[1] / values[2], rel_tol=1e-5):
            return math.ceil(math.log(values[2], factor))
    return 0
