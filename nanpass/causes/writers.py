"""For each element of a storage, the node that was last written there. So a load is a move like any other."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from nanpass.causes.nodes import TapeNode
from nanpass.interpreter.primitives import Primitive
from nanpass.scalars.elements import Array
from nanpass.semantics.roles import Role


class Writers:
    def __init__(self, size: int, unwritten: TapeNode) -> None:
        """`unwritten` is a scalar that stands for the zeros of a new storage."""
        self._nodes = np.full(size, unwritten, object)
        self._elements = np.zeros(size, np.intp)

    def write(self, positions: Array | int, node: TapeNode) -> None:
        self._nodes[positions] = node
        self._elements[positions] = np.arange(node.size).reshape(node.shape)

    def read(self, positions: Array | int) -> tuple[Primitive, Sequence[TapeNode]]:
        """A move, and the operands from which it gives what is at these positions."""
        writers = np.asarray(self._nodes[positions], object).ravel().tolist()
        elements, starts, count = np.array(self._elements[positions]), dict.fromkeys(writers, 0), 0
        for node in starts:
            starts[node], count = count, count + node.size
        if len(starts) > 1:
            elements += np.fromiter(map(starts.__getitem__, writers), np.intp).reshape(elements.shape)
        return Primitive(Role.MOVE, partial(_gather, elements)), list(starts)


def _gather(elements: Array, *arrays: Array) -> Array:
    if len(arrays) == 1:
        return np.asarray(arrays[0].flat[elements.ravel()]).reshape(elements.shape)
    return np.asarray(np.concatenate([array.reshape(-1) for array in arrays])[elements])
