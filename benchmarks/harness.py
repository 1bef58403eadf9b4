"""Times nanpass and a peer in turn, so that both meet the same machine."""

import statistics
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Result:
    work: str
    peer: str
    ours: float
    theirs: float
    ratio: float
    target: float
    """The highest ratio that meets the goal."""
    unit: str = "s"

    def __str__(self) -> str:
        verdict = "met" if self.ratio <= self.target else "missed"
        figures = f"{self.ours:.3g} {self.unit} | {self.theirs:.3g} {self.unit} | {self.ratio:.2f}"
        return f"| {self.work} | {self.peer} | {figures} | ≤ {self.target:.3g}, {verdict} |"


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def peak_megabytes(work: Callable[[], object]) -> float:
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def compare(
    work: str,
    peer: str,
    ours: Callable[[], object],
    theirs: Callable[[], object],
    *,
    target: float,
    rounds: int = 11,
    warm_up: bool = True,
) -> Result:
    """The median of the ratios of `rounds` interleaved pairs."""
    if warm_up:
        ours(), theirs()
    return summarise(work, peer, [(seconds(ours), seconds(theirs)) for _ in range(rounds)], target=target)


def summarise(
    work: str, peer: str, pairs: list[tuple[float, float]], *, target: float, unit: str = "s"
) -> Result:
    ours, theirs = (statistics.median(column) for column in zip(*pairs))
    return Result(work, peer, ours, theirs, statistics.median(a / b for a, b in pairs), target, unit)
