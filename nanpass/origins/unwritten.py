"""Marks the elements of `tensor.empty` and of a fresh allocation, which are undefined until they are written.

The interpreter gives zeros for them. They travel as tainted values do: writing over one or dropping it is
harmless, and it is an error if it, or a value computed from it, is used.
"""

from collections.abc import Collection
from functools import cached_property

import numpy as np

from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.values import Tensor
from nanpass.ir import metadata
from nanpass.origins.kinds import Fault, Severity
from nanpass.origins.lineage import Lineage
from nanpass.origins.marks import ALL, Mark, State, numbered, tracked
from nanpass.origins.sites import Site
from nanpass.scalars.elements import Array


class Unwritten:
    def __init__(self, machine: Lineage, numbered_sites: Collection[Site]) -> None:
        """The elements from `numbered_sites` are told apart. Elsewhere, one truth value stands for all."""
        self._machine, self._numbered_sites = machine, numbered_sites

    def marked(self, primitive: Primitive, array: Array) -> Tensor:
        if primitive.unset is None and self._is_recording:
            return array
        site, unset = self._machine.running_site(), True if primitive.unset is None else primitive.unset
        mask = numbered(np.broadcast_to(unset, array.shape)) if site in self._numbered_sites else ALL
        origin = self._machine.new_origin(site, Fault.UNDEFINED, primitive, (), array, mask)
        if mask is not ALL:
            origin.subject = site.op
            sizes = ((size, self._machine.frame.get(id(size))) for size in site.op.operands)
            origin.seen = {size: held for size, held in sizes if isinstance(held, np.ndarray)}
        return tracked(array, {Mark(origin, State.TAINTED, Severity.ERROR): mask})

    @cached_property
    def _is_recording(self) -> bool:
        """A recorded PyTorch run holds the real contents of fresh memory, which unseen code may have set."""
        ops = self._machine.program.entry.regions[0].blocks[0].ops
        return any(metadata.SITE in op.attributes for op in ops)
