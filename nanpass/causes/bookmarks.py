"""Where a walk goes on in another run, if it leads far back into a loop.

The other run keeps the steps before that place. A walk need not go through every iteration to get there:

- An element of a loop's stacked results comes from the one update that covers it.
- A value that has gone round the loop unchanged, as the 0 of `p *= q` does, comes from the iteration since
  which it has been so.
"""

from nanpass.causes.cells import Cell
from nanpass.causes.nodes import TapeNode
from nanpass.causes.taping import TapingMachine


class Bookmark:
    def __init__(self, cell: Cell, *, is_carried: bool) -> None:
        self.cell, self._is_carried = cell, is_carried
        self._was_so = False

    def is_past(self, node: TapeNode) -> bool:
        return node.number >= self.cell.node.number

    def found_at(self, machine: TapingMachine, node: TapeNode) -> Cell | None:
        """The element to go on from. A later one overrules it."""
        ours = self.cell.node
        if node.shape != ours.shape or node.statement != ours.statement:
            return None
        cell = Cell(machine, node, self.cell.at)
        if ours.is_update:
            return cell if cell.in_update() is not None else None
        if not self._is_carried:
            return cell if node.number == ours.number else None
        was_so, self._was_so = self._was_so, bool(cell.real == self.cell.real)
        return cell if self._was_so and not was_so else None
