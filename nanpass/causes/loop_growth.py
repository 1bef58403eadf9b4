"""Measures a value that grows within one call: in a loop op, or in an unrolled loop."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from xdsl.ir import Operation

from nanpass.causes.decisions import Blame, CauseKind, Symptom
from nanpass.causes.elements import Element
from nanpass.causes.growth import steepest
from nanpass.errors import NanpassError
from nanpass.history.log import MOST_STEPS, Label, Log, thinned
from nanpass.history.onsets import Growth, growth_of, leading
from nanpass.history.series import History, Kind, history_of, magnitude
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.program import Program
from nanpass.interpreter.run import Run
from nanpass.interpreter.values import Value
from nanpass.ir.attributes import decoded
from nanpass.ir.ops import op_name, walk
from nanpass.origins.sites import Site

UNIT, VALUE = "iteration", "this value"
_LEAST_ROUNDS, LEAST_FACTOR = 8, 2
_CALL = "func.call"


def in_unrolled_loop(path: Sequence[Element]) -> Blame | None:
    """If the value on this way back grows with each round of a loop that Python has run."""
    if not (cycle := _cycle(path)):
        return None
    by_line = _rounds(cycle)
    rounds = by_line[_line(cycle[0].site)]
    points = {rounds[key]: _size(it) for it in path if (key := instance(it.site)) in rounds}
    seen = history_of(((at, points[at]) for at in thinned(sorted(points), MOST_STEPS)), VALUE, UNIT)
    if exponential_growth(seen) is None:
        return None
    # The way back ends at an ordinary value, which may be long after the onset.
    blamed = cycle[steepest(cycle) or 0]
    rounds, last = by_line[_line(blamed.site)], instance(blamed.site)
    whole = observed(blamed.machine.settings, lambda key, _: rounds.get(key), lambda key, _: key == last)
    return Blame(CauseKind.EXACT, blamed, Symptom.LARGE, rounds=whole if exponential_growth(whole) else seen)


def _cycle(path: Sequence[Element]) -> Sequence[Element]:
    """One round of the line that a way back comes to most often, if that is many times. It is closed."""
    own = [element for element in path if _is_unrolled(element)]
    by_line: defaultdict[object, dict[object, int]] = defaultdict(dict)
    for at, element in enumerate(own):
        by_line[_line(element.site)].setdefault(instance(element.site), at)
    visits = [*max(by_line.values(), key=len, default={}).values()]
    return own[visits[0] : visits[1] + 1] if len(visits) >= _LEAST_ROUNDS else ()


def _rounds(cycle: Sequence[Element]) -> dict[object, dict[object, int]]:
    """For each line of the cycle: its ops in the program, each with the round that it belongs to."""
    lines = {_line(it.site): list[object]() for it in cycle}
    names, program = {it.site.name for it in cycle}, cycle[0].machine.program
    for site in _sites(program, program.entry, ()):
        if site.name in names and (instances := lines.get(_line(site))) is not None:
            instances.append(instance(site))
    # One expression may give several ops that are alike, but some op of the cycle runs once in each round.
    rounds = min(len(each) for each in lines.values() if len(each) >= _LEAST_ROUNDS)
    return {line: {it: at * rounds // len(own) for at, it in enumerate(own)} for line, own in lines.items()}


def looped_history(visits: Sequence[Element]) -> History:
    return history_of(((it.node.iterations[-1], _size(it)) for it in visits), VALUE, UNIT)


def exponential_growth(history: History) -> Growth | None:
    """It begins in the first iteration that makes the value larger."""
    given = (replace(series, lag=1) for series in history.series)
    growths = [growth for it in given if (growth := growth_of(history, it, LEAST_FACTOR))]
    exponential = [growth for growth in growths if growth.is_exponential and growth.leap is None]
    return leading(exponential)[0] if exponential else None


class _Finished(Exception):
    pass


def observed(
    run: Run,
    round_of: Callable[[object, tuple[int, ...]], int | None],
    is_last: Callable[[object, tuple[int, ...]], bool],
) -> History:
    """From one more run. The two functions are given each op's instance and the iterations around it."""
    log, sizes = Log[str](), dict[int, float]()

    def observe(
        op: Operation, calls: tuple[Operation, ...], operands: Sequence[Value], results: Sequence[Value]
    ) -> None:
        nonlocal sizes
        where = (op, calls), machine.running_iterations()
        if (at := round_of(*where)) is not None and isinstance(result := results[0], np.ndarray):
            sizes = {at: max(sizes.get(at, 0), magnitude(result))}
            log.add(at, (VALUE,), np.array([sizes[at]]))
        if is_last(*where):
            raise _Finished

    machine = Machine(run.again(observers=(observe,)))
    with suppress(_Finished, NanpassError):
        machine.execute()
    return replace(log.history(lambda name: Label(name, Kind.STATE)), unit=UNIT)


def _is_unrolled(element: Element) -> bool:
    """Whether its op runs once, and is the program's own rather than a part of a fused operator."""
    site, node = element.site, element.node
    is_own = all(op_name(call) == _CALL for call in site.calls)
    return is_own and bool(node.operands and site.source_places()) and not node.iterations


def _sites(program: Program, function: Operation, calls: tuple[Operation, ...]) -> Iterator[Site]:
    for op in walk(function):
        yield Site(op, calls)
        if op_name(op) == _CALL and op not in calls:
            callee = program.symbols.lookup(op, decoded(op, "callee"))
            yield from () if callee is None else _sites(program, callee, (*calls, op))


def _line(site: Site) -> object:
    return site.name, site.source_places(), site.scope, site.is_backward


def instance(site: Site) -> object:
    """Sites that an exporter has unrolled are equal."""
    return site.op, site.calls


def _size(element: Element) -> float:
    return float(abs(element.computed))
