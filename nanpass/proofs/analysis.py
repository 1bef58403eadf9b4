"""One analysis of a program: the hazards whose results may be used."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
from xdsl.ir import BlockArgument, Operation

from nanpass.errors import NanpassError
from nanpass.interpreter.parameters import READ_OUT, result_labels
from nanpass.interpreter.run import Run
from nanpass.interpreter.values import Tensor
from nanpass.ir.functions import returned_values
from nanpass.ir.ops import op_name, walk
from nanpass.origins.sites import Site
from nanpass.proofs.bounds import Bound
from nanpass.proofs.control import Prover
from nanpass.proofs.formats import Model
from nanpass.proofs.hazards import Hazard, Kind, Undecided
from nanpass.proofs.moves import MayBeOutside
from nanpass.proofs.ranges import covers, exactly, spread
from nanpass.proofs.values import Bounded, example_of
from nanpass.scalars.conversion import as_double
from nanpass.scalars.elements import Array

_MAY_BRANCH = "and may branch on; the recording holds only the example's way"
_UNSEEN = "is not what the recorded ops give; code outside PyTorch's operators may have written it"


@dataclass(frozen=True)
class Claim:
    """That a run fails for no arrays within the bounds."""

    run: Run
    bounds: Mapping[int, Bound]
    """By an array's position."""
    is_example_inside: bool = True
    """False for a recording that may have been made outside the bounds."""
    real_results: Sequence[Array] = field(default=(), repr=False)
    """Of a recording: its first results, as the framework gave them."""

    @cached_property
    def is_recording(self) -> bool:
        entry = self.run.program.entry
        reads_out = any(name.startswith(READ_OUT) for name in result_labels(entry))
        return reads_out or any(op_name(op).startswith(("aten.", "eager.")) for op in walk(entry))


class Analysis(NamedTuple):
    hazards: Sequence[Hazard]
    has_cut_short: bool
    """Following a loop to its end might show more."""
    may_raise: bool
    """An index may be out of range, so no input should be tried blindly."""
    has_other_ways: bool
    """The program that was recorded may run other ops on other inputs."""


def analyse(claim: Claim, model: Model, tick: Callable[[], None], *, unrolled: float = 32) -> Analysis:
    prover = Prover(claim.run, {at: bound.range for at, bound in claim.bounds.items()}, model, tick)
    prover.unrolled, prover.is_recording = unrolled, claim.is_recording
    prover.is_example_inside = claim.is_example_inside
    stops, may_raise = [], False
    with np.errstate(all="ignore"):
        try:
            results = prover.execute()
            prover.finish(results)
            stops = _of_recording(claim, prover, results) if prover.is_recording or claim.real_results else []
        except Undecided as stop:
            stops, may_raise = [_stop(Site.running(prover), str(stop))], isinstance(stop, MayBeOutside)
        except NanpassError as error:
            if not hasattr(error, "op"):
                raise
            stops = [_stop(Site.running(prover), f"cannot be followed: {str(error).partition(': ')[2]}")]
    hazards = [*prover.hazards_at_work(), *stops]
    has_other_ways = any(hazard.steers for hazard in hazards)
    return Analysis(hazards, prover.has_cut_short, may_raise, has_other_ways)


def _stop(site: Site, reason: str) -> Hazard:
    return Hazard(site, Kind.STOPS, reason=reason)


def _of_recording(claim: Claim, prover: Prover, results: Sequence[Tensor]) -> list[Hazard]:
    entry, stops = claim.run.program.entry, []
    for at, (name, value, result) in enumerate(zip(result_labels(entry), returned_values(entry), results)):
        site = (
            Site(entry, argument=value)
            if isinstance(value, BlockArgument)
            else Site(cast(Operation, value.owner))
        )
        if name.startswith(READ_OUT) and not prover.is_decided(result):
            reason = f"gives a value that Python reads{name.removeprefix(READ_OUT)}, {_MAY_BRANCH}"
            stops.append(Hazard(site, Kind.STOPS, reason=reason, steers=True))
        elif (
            at < len(claim.real_results)
            and not prover.harmful
            and not _allows(result, claim.real_results[at])
        ):
            stops.append(_stop(site, f"gives {name}, which {_UNSEEN}"))
    return stops


def _allows(result: Tensor, real: Array) -> bool:
    """A kernel that the recording has not seen may have had a part in it."""
    ours = example_of(result)
    if np.array_equal(ours, real) or np.allclose(as_double(ours), as_double(real), 1e-3, 0, equal_nan=True):
        return True
    return isinstance(result, Bounded) and covers(spread(result.term.range, 1e-3), exactly(as_double(real)))
