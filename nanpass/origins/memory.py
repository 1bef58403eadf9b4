"""The marks on the elements of one allocation."""

import numpy as np

from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.values import Tensor
from nanpass.origins.marks import MOST_RUNS, Mark, Marks, Tracked, add, marks_of, saturated_of, tracked
from nanpass.scalars.elements import Array, DType
from nanpass.semantics.roles import Role


class StoredMarks:
    """Flat masks, each as long as the allocation's `data`."""

    def __init__(self, data: Array) -> None:
        self._data = data
        self.marks: Marks = {}
        self._runs: dict[object, list[Mark]] = {}
        """The marks, by `Mark.group`."""
        self._saturated: Array | None = None
        self._writes = 0
        """How many elements have been written since empty masks were last thrown away."""

    @staticmethod
    def of_whole(data: Array, value: Tensor, shape: tuple[int, ...]) -> "StoredMarks":
        """For an allocation that `value` has just filled, in row-major order."""
        stored = StoredMarks(data)
        stored._keep({mark: np.broadcast_to(mask, shape).flatten() for mark, mask in marks_of(value).items()})
        if isinstance(value, Tracked) and value.saturated is not None:
            stored._saturated = np.broadcast_to(value.saturated, shape).flatten()
        return stored

    def read(self, positions: Array | int, array: Array) -> Tensor:
        """`array`, which has been read from `positions`, with its marks."""
        marks: Marks = {}
        for mark, whole in self.marks.items():
            if np.count_nonzero(mask := whole[positions]):
                add(marks, mark, np.array(mask))
        if not marks:
            return array
        return tracked(
            array, marks, None if self._saturated is None else np.array(self._saturated[positions])
        )

    def write(self, positions: Array | int, value: Tensor) -> None:
        """Called after the elements themselves have been written."""
        for mask in self.marks.values():
            mask[positions] = 0
        for mark, mask in marks_of(value).items():
            self._add(mark, mask, positions)
        if self._saturated is None and isinstance(value, Tracked) and value.saturated is not None:
            self._saturated = self._data.copy()
        if self._saturated is not None:
            self._saturated[positions] = saturated_of(value)
        # Every allocation starts out marked as unwritten, and should cost nothing more once it is filled.
        self._writes += getattr(positions, "size", 1)
        if self._writes >= self._data.size:
            self._keep({mark: mask for mark, mask in self.marks.items() if mask.any()})

    def _keep(self, marks: Marks) -> None:
        self.marks, self._runs, self._writes = marks, {}, 0
        for mark in marks:
            self._runs.setdefault(mark.group, []).append(mark)

    def _add(self, mark: Mark, mask: Array, positions: Array | int) -> None:
        if mark not in self.marks:
            # Else a loop that stores a bad scalar at each step would keep a whole mask for each.
            runs = self._runs.setdefault(mark.group, [])
            if len(runs) < MOST_RUNS:
                runs.append(mark)
            else:
                mark, mask = runs[0], mask != 0
        known = self.marks.get(mark)
        known = np.zeros(self._data.shape, mask.dtype) if known is None else known
        known = self.marks[mark] = known.astype(np.result_type(known, mask), copy=False)
        known[positions] = np.maximum(known[positions], mask)


def from_bytes(dtype: DType) -> Primitive:
    """Joins the bytes along the last axis into one element."""
    return Primitive(Role.BITCAST, lambda parts: np.ascontiguousarray(parts).view(dtype)[..., 0])


TO_BYTES = Primitive(Role.BITCAST, lambda array: np.ascontiguousarray(array[..., None]).view(np.int8))
