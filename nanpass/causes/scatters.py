"""Finds the scatter that has left an element as it started, as for an empty segment."""

from collections.abc import Sequence
from itertools import takewhile

from nanpass.causes.cells import Cell
from nanpass.causes.nodes import Foreign
from nanpass.causes.terms import terms_of
from nanpass.interpreter.kernels.scatter import Scattering
from nanpass.semantics.roles import Role


def unreached(path: Sequence[Cell]) -> Cell | None:
    """The scatter's element, if `path` leads on from there to a constant by moves alone."""
    if path[-1].node.role is not Role.CONSTANT:
        return None
    for position in reversed(range(len(path) - 1)):
        cell, before = path[position], path[position + 1]
        if _scatters(cell) and before.node is cell.node.operands[0]:
            return _as_result(cell, path[:position])
        if not cell.node.only_moves:
            break
    return None


def _as_result(cell: Cell, later: Sequence[Cell]) -> Cell:
    """The op's own last move gives the index that the user knows."""
    return [cell, *takewhile(lambda x: x.node.only_moves and x.site == cell.site, reversed(later))][-1]


def _scatters(cell: Cell) -> bool:
    node = cell.node
    if isinstance(node.primitive, Foreign) and node.role is Role.REDUCE and len(node.operands) > 2:
        # A framework's sum into an array: it takes indices and updates too, yet has only one term.
        terms = terms_of(cell)
        return terms is not None and len(terms.real) == 1
    return isinstance(node.primitive, Scattering)
