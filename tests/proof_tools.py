"""Holds the ranges of an analysis to real values."""

import numpy as np

from nanpass.proofs.control import Prover
from nanpass.proofs.formats import Model
from nanpass.proofs.ranges import SPECIAL_VALUES, UNDEFINED
from nanpass.scalars.conversion import as_double


def escapes(range_, array):
    """Which elements the range does not allow."""
    with np.errstate(all="ignore"):
        values = as_double(np.asarray(array))
        is_in = (range_.low <= values) & (values <= range_.high) & np.isfinite(values)
        is_in &= np.where(values == 0, range_.zero, np.abs(values) >= range_.least)
        for flag, value in SPECIAL_VALUES:
            is_in = is_in | range_.has(flag) & (np.isnan(values) if np.isnan(value) else values == value)
        return ~(is_in | range_.has(UNDEFINED))


def assert_within(range_, array, context="", operands=()):
    if (outside := escapes(range_, array)).any():
        at = np.unravel_index(outside.argmax(), outside.shape)
        own = range_.map(lambda part: np.broadcast_to(part, outside.shape)[at].item())
        given = [as_double(it[at]).item() for it in operands] or ""
        raise AssertionError(f"{context}{given}: {np.broadcast_to(array, outside.shape)[at]} is not in {own}")


def result_ranges(claim, model=Model(), unrolled=32):  # noqa: B008
    """Of each result, and whether the analysis has found no hazard."""
    prover = Prover(claim.run, {at: it.range for at, it in claim.bounds.items()}, model, lambda: None)
    prover.is_recording, prover.unrolled = claim.is_recording, unrolled
    with np.errstate(all="ignore"):
        prover.finish(results := prover.execute())
        return [prover.term(it).range if it.size else None for it in results], prover.hazards_at_work()
