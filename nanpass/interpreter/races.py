"""Finds iterations of a parallel loop that depend on each other, while they run one after another."""

from weakref import WeakKeyDictionary

import numpy as np
from xdsl.ir import Operation

from nanpass.errors import ProgramError
from nanpass.interpreter.values import Storage
from nanpass.ir.locations import describe
from nanpass.scalars.elements import Array


class RaceDetector:
    """Of one run of one loop. A write that leaves an element as it was cannot change any result."""

    def __init__(self, loop: Operation) -> None:
        self._loop = loop
        self.iteration = 0
        """From 1, so that 0 stands for none."""
        self._accesses: WeakKeyDictionary[Storage, Array] = WeakKeyDictionary()
        """For each element: the first iteration that has read it, and the last that has written it."""

    def read(self, storage: Storage, positions: Array | int) -> None:
        (readers, writers), at = self._of(storage, positions)
        self._refuse_others(writers[at], "reads", "has written")
        readers[at] = np.where(readers[at], readers[at], self.iteration)

    def write(self, storage: Storage, positions: Array | int, array: Array) -> None:
        (readers, writers), at = self._of(storage, positions)
        old = np.asarray(storage.data[positions])
        with np.errstate(all="ignore"):
            changes = np.asarray((old != array) & ((old == old) | (array == array)))
        changes = changes if storage.base is None else changes[..., None]
        self._refuse_others(readers[at] * changes, "writes", "has read")
        self._refuse_others(writers[at] * changes, "writes", "has written too")
        writers[at] = np.where(changes | (writers[at] != 0), self.iteration, 0)

    def _of(self, storage: Storage, positions: Array | int) -> tuple[Array, Array | int]:
        if (accesses := self._accesses.get(root := storage.root)) is None:
            accesses = self._accesses[root] = np.zeros((2, root.data.size), np.int32)
        return accesses, positions if storage.base is None else storage.byte_positions(positions)

    def _refuse_others(self, iterations: Array, does: str, did: str) -> None:
        others = np.asarray(iterations)[(iterations != 0) & (iterations != self.iteration)]
        if others.size:
            raise ProgramError(
                f"the iterations of {describe(self._loop)} depend on each other: "
                f"iteration {self.iteration - 1:,} {does} an element that iteration {others[0] - 1:,} {did}"
            )
