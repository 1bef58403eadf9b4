"""Keeps the marks on one tensor few, since every op pays for each of them.

They pile up in two ways. A loop may add a new run of one op at every step, and these are *thinned*. And in a
run from a diverged checkpoint, every weight is an origin that reaches all that follows it. Marks that are
alike but for their origin will come to the same end, so they travel as one *bundle*, which the ledger takes
apart.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nanpass.origins.kinds import Fault
from nanpass.origins.marks import ALL, MOST_RUNS, Event, Mark, Marks, Origin, State, add, is_whole
from nanpass.origins.sites import Site
from nanpass.scalars.elements import Array

# So many marks that are alike start a bundle. Fewer keep masks of their own, which name the very element.
FEWEST_IN_BUNDLE = 8


def thinned(marks: Marks) -> Marks:
    """Without the runs of an op that touch only what its first run does, and with at most `MOST_RUNS`."""
    groups: dict[object, list[Mark]] = {}
    for mark in marks:
        groups.setdefault(mark.group, []).append(mark)
    kept = dict(marks)
    for group in groups.values():
        if len(group) > 1:
            first, *later = sorted(group, key=lambda mark: mark.origin.order)
            covers_all, runs = is_whole(kept[first]), 1
            for mark in later:
                if covers_all or not np.count_nonzero((kept[mark] != 0) > (kept[first] != 0)):
                    del kept[mark]
                elif (runs := runs + 1) > MOST_RUNS:
                    add(kept, first, kept.pop(mark) != 0)
    return kept


@dataclass(eq=False, slots=True, kw_only=True)
class Bundle(Origin):
    """Stands in a mark for many origins. Its mask says where they are, and names no element."""

    is_bundle = True
    members: int
    """A set, as one bit for each entry of `roster`."""
    roster: list[tuple[Mark, int]]
    """Each mark that the run has bundled, with the number of one of its elements."""

    @property
    def is_data(self) -> bool:
        return True  # of intended infs, only arguments are bundled

    def note_tested(self, mask: Array) -> None:
        """Which member's element it was is not known, so the test excuses none."""

    def members_among(self, bits: int) -> Iterator[tuple[Mark, int]]:
        bits &= self.members
        while bits:
            position = bits.bit_length() - 1
            bits ^= 1 << position
            yield self.roster[position]


class Bundler:
    def __init__(self) -> None:
        self._roster: list[tuple[Mark, int]] = []
        self._bits: dict[tuple[Mark, tuple[Event, ...]], int] = {}
        self._bundles: dict[int, Bundle] = {}

    def bundled(self, marks: Marks, site: Site) -> Marks:
        """The first mark of each group stays by itself, since it will lead the report."""
        if len(marks) < 3:
            return marks
        groups: dict[object, list[Mark]] = {}
        for mark, mask in marks.items():
            if _may_join(mark):
                extent = None if is_whole(mask) else (mask.shape, np.packbits(mask != 0).tobytes())
                key = (mark.state, mark.severity, mark.poison, mark.at_pole, extent)
                groups.setdefault(key, []).append(mark)
        kept = dict(marks)
        for group in groups.values():
            if len(group) >= (3 if any(isinstance(m.origin, Bundle) for m in group) else FEWEST_IN_BUNDLE):
                first, *others = sorted(group, key=lambda m: (isinstance(m.origin, Bundle), m.origin.order))
                members = 0
                for mark in others:
                    members |= self._members(mark, int(kept.pop(mark).max()))
                bundle = self._bundle(members, others[0].origin, site)
                mark = Mark(bundle, first.state, first.severity, first.poison, at_pole=first.at_pole)
                add(kept, mark, ALL if is_whole(marks[first]) else marks[first] != 0)
        return kept

    def _members(self, mark: Mark, number: int) -> int:
        """A bundle that has a chain of its own joins as one member, and so keeps it."""
        if isinstance(mark.origin, Bundle) and not mark.chain:
            return mark.origin.members
        key = (mark, mark.chain)
        if key not in self._bits:
            self._bits[key] = len(self._roster)
            self._roster.append((mark, number))
        return 1 << self._bits[key]

    def _bundle(self, members: int, like: Origin, site: Site) -> Bundle:
        """The same members are the same bundle, so a loop makes no new ones."""
        if members not in self._bundles:
            nothing = np.asarray(False)
            self._bundles[members] = Bundle(
                site=site,
                fault=like.fault,
                order=like.order,
                iterations=(),
                primitive=None,
                operands=(),
                result=nothing,
                mask=nothing,
                members=members,
                roster=self._roster,
            )
        return self._bundles[members]


def _may_join(mark: Mark) -> bool:
    """Not a mark whose way depends on its own origin, nor one from a loop, which could make any number."""
    origin = mark.origin
    if mark.state is State.INTENDED:
        return origin.site.argument is not None or isinstance(origin, Bundle)
    return not (
        mark.state in (State.NAN_CONSTANT, State.BITS)
        or mark.unless_tested
        or origin.iterations
        or origin.awaits_reader
        or origin.awaits_place
        or origin.fault is Fault.UNDEFINED
    )
