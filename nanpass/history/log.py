"""Collects a history as a run goes on, in bounded memory."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from nanpass.history.series import History, Kind, Series
from nanpass.scalars.elements import Array

MOST_STEPS, _STEPS_AFTER_THINNING = 512, 384
_MOST_SERIES, _MOST_PARTS = 4096, 8
RATE = "the learning rate"

Key = TypeVar("Key", bound=Hashable)


class Label(NamedTuple):
    name: str
    kind: Kind
    shape: tuple[int, ...] = ()


class Log(Generic[Key]):
    """To find a tensor's name may be slow, so a series has only a key until its history is asked for."""

    def __init__(self) -> None:
        self._rows: dict[int, list[tuple[Sequence[Key], Array]]] = {}
        self._known_keys: list[Sequence[Key]] = []

    def add(self, step: int, keys: Sequence[Key], values: Array) -> None:
        """A step may come in parts. A later value of a key stands in place of an earlier one."""
        keys = self._shared(keys)
        parts = [part for part in self._rows.get(step, ()) if part[0] is not keys]
        self._rows[step] = [*parts[1 - _MOST_PARTS :], (keys, values)]
        if len(self._rows) > MOST_STEPS:
            self._rows = {it: self._rows[it] for it in thinned(sorted(self._rows), _STEPS_AFTER_THINNING)}

    def _shared(self, keys: Sequence[Key]) -> Sequence[Key]:
        """Most steps have the keys of a recent one."""
        for known in self._known_keys:
            if known is keys or known == keys:
                return known
        self._known_keys = [keys, *self._known_keys[: _MOST_PARTS - 1]]
        return keys

    def drop(self, step: int) -> None:
        self._rows.pop(step, None)

    def history(self, label: Callable[[Key], Label | None], last: float = math.inf) -> History:
        """Up to the step `last`. Keys with one name and kind are one series. Those with none are left out."""
        steps = sorted(step for step in self._rows if step <= last)
        parts = [(at, part) for at, step in enumerate(steps) for part in self._rows[step]]
        columns: dict[tuple[str, Kind], tuple[int, Label]] = {}

        def column(found: Label | None) -> int:
            """The table's first takes what is left out."""
            if found is None or (found[:2] not in columns and len(columns) == _MOST_SERIES):
                return 0
            return columns.setdefault(found[:2], (len(columns) + 1, found))[0]

        latest_first = {id(keys): keys for _, (keys, _) in reversed(parts)}
        places = {at: [column(label(key)) for key in keys] for at, keys in latest_first.items()}
        table = np.full((len(columns) + 1, len(steps)), np.nan)
        for at, (keys, values) in parts:
            table[places[id(keys)], at] = values
        series = [Series(*found, table[at]) for at, found in columns.values()]
        return History(np.array(steps, int), _with_rates_merged(series))


def _with_rates_merged(series: Sequence[Series]) -> tuple[Series, ...]:
    """Groups of parameters often share one."""
    rates = [*{it.values.tobytes(): it for it in reversed(series) if it.kind is Kind.RATE}.values()][::-1]
    if len(rates) == 1:
        rates = [replace(rates[0], name=RATE)]
    return (*(it for it in series if it.kind is not Kind.RATE), *rates)


def thinned(steps: Sequence[int], most: int) -> list[int]:
    """At most so many, with the first and the latest ones. The gaps grow in proportion to their age."""
    share = 1 / most
    while True:
        kept = [steps[-1]]
        for step, earlier in zip(steps[-2:0:-1], steps[-3::-1]):
            if kept[-1] - earlier > share * (steps[-1] - kept[-1]):
                kept.append(step)
        if len(kept) < most:
            return sorted({*kept, steps[0]})
        share *= 1.2
