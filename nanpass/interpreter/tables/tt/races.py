"""Finds the elements that one program reads and another changes, with no atomic to order the two."""

import numpy as np

from nanpass.scalars.elements import Array

_NONE, _SEVERAL = -1, -2


class Sharing:
    """Of one memory. It is filled in a trial run, and asked in the real one. Programs go by their numbers."""

    def __init__(self, length: int) -> None:
        self._readers, self._writers = np.full((2, length), _NONE, np.int32)
        self.is_filled = False

    def note_read(self, elements: Array, programs: Array) -> None:
        _note(self._readers, elements, programs)

    def note_change(self, elements: Array, programs: Array) -> None:
        _note(self._writers, elements, programs)

    def has_race(self) -> bool:
        readers, writers = self._readers, self._writers
        is_shared = (readers != writers) | (readers == _SEVERAL)
        return bool((is_shared & (readers != _NONE) & (writers != _NONE)).any())

    def changed_by_others(self, elements: Array, programs: Array) -> Array:
        writers = self._writers[elements]
        return np.asarray((writers != _NONE) & (writers != programs))


def _note(table: Array, elements: Array, programs: Array) -> None:
    before = table[elements]
    table[elements] = programs
    table[elements[(table[elements] != programs) | ((before != _NONE) & (before != programs))]] = _SEVERAL
