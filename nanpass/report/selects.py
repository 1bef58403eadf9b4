"""Words for the NaNs that have to do with a select."""

from nanpass.origins.marks import Origin
from nanpass.origins.samples import Sample
from nanpass.semantics.arithmetic import DIVIDE


def picked_nan(origin: Origin, element: Sample) -> tuple[str, str | None]:
    """What happened where a select picks a NaN constant, and a hint."""
    hint = "libraries mark an index out of range, a failed factorisation or a bad argument this way"
    return "a select picks a NaN constant", hint


def unused_branch_hint(origin: Origin, element: Sample) -> str | None:
    """For an elementwise origin that looks like the gradient of a branch that a `where` did not take."""
    function = origin.primitive and origin.primitive.function
    if function is DIVIDE and origin.site.is_backward and not any(element.operands):
        return (
            "a `where` does not shield the gradient of its unused branch; make that branch's input safe too"
        )
    return None
