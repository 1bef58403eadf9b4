"""For each hint: a program that gets it, the same program with the advice followed, and the right result."""

import re
import string

import numpy as np

from nanpass.causes.hints import HINTS

# The others are tested with PyTorch's own operators.
IN_JAX = {"unwritten", "padding", "index", "jitter", "not_definite", "rounded_base", "flushed", "lost_bound"}
IN_JAX |= {"outside_support", "no_zero", "no_inf", "running_sum"}
IN_KERNELS = {"masked_lane", "not_stored", "out_of_bounds", "between_strides", "race", "block_masked"}


def assert_hint(report, name):
    finding = report.findings[0]
    hint = (finding.cause and finding.cause.hint) or finding.hint or ""
    parts = string.Formatter().parse(HINTS[name].text)
    pattern = "".join(re.escape(text) + (".*" if field else "") for text, field, _, _ in parts)
    assert re.fullmatch(pattern, hint), str(report)
    return hint


def check(explain, name, broken, mended, arguments, right):
    assert_hint(explain(broken, *arguments), name)
    report = explain(mended, *arguments)
    assert not report.fails("warning"), str(report)
    result = report.outputs[0].astype(np.float64)
    np.testing.assert_allclose(
        result, np.broadcast_to(right, result.shape), rtol=2e-2, atol=1e-3 * np.any(np.equal(right, 0))
    )
