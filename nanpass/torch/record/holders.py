"""Tells who keeps a new storage alive: the user's program, or only autograd.

The garbage collector lists the tensors. One belongs to the program if Python counts more references to it
than autograd's own objects account for. So it does not matter where the program has put it.
"""

import functools
import gc
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import compress
from types import CellType, FunctionType
from typing import Any

import torch
import torch.utils.checkpoint

from nanpass.torch import internals
from nanpass.torch.record.memory import Buffer, Buffers, View


class Holders:
    def __init__(
        self, buffers: Buffers, wanted: Collection[Buffer], *, has_graph: bool, generation: int | None = None
    ) -> None:
        """Looks at the objects of one of the collector's generations, or at all.

        `has_graph` says whether the run has made any of autograd's nodes.
        """
        self._buffers, self._wanted = buffers, wanted
        self._tensors: dict[int, Any] = {}
        """Those on the wanted buffers. nanpass has no other reference to them."""
        self._by_autograd = Counter[int]()
        self._gradients: set[int] = set()
        self._saved: set[Buffer] = set()
        self._may_save_more = False
        nodes = self._find_tensors(gc.get_objects(generation))
        if has_graph:
            self._walk_graph(nodes)

    def may_be_saved(self, buffer: Buffer) -> bool:
        return self._may_save_more or buffer in self._saved

    def of_the_program(self) -> dict[int, View]:
        """By the tensor's id."""
        views = {
            key: self._view(self._tensors[key])
            for key in self._tensors
            if key in self._gradients or self._references(key) > 0
        }
        return {key: view for key, view in views.items() if view is not None}

    def names(self) -> dict[int, str]:
        """By the tensor's id: the name of a variable or an attribute that holds it. This is slow."""
        tables = (it for it in gc.get_referrers(*self._tensors.values()) if type(it) is dict)
        return {
            id(value): key
            for table in tables
            for key, value in list(table.items())
            if id(value) in self._tensors and type(key) is str and key.isidentifier()
        }

    def _references(self, key: int) -> int:
        known = internals.references_from_cpp(self._tensors[key]) + self._by_autograd[key]
        return sys.getrefcount(self._tensors[key]) - known - 2  # the dict's, and the call's own

    def _view(self, tensor: Any) -> View | None:
        view = self._buffers.known_part(tensor)
        return view if view is not None and view.buffer in self._wanted else None

    def _find_tensors(self, objects: list[Any]) -> list[Any]:
        """Gives the nodes of autograd's graph that are in sight."""
        kinds = dict(zip(map(id, map(type, objects)), map(type, objects)))  # a class may have no hash
        sought = {
            key for key, kind in kinds.items() if issubclass(kind, (torch.Tensor, internals.PYTHON_NODE))
        }
        nodes = []
        for each in compress(objects, map(sought.__contains__, map(id, map(type, objects)))):
            if isinstance(each, internals.PYTHON_NODE):
                nodes.append(each)
                continue
            if not internals.is_defined(each):
                continue
            # To ask a view for its node may make one, and so reorder the backward pass.
            if internals.base_of(each) is each:
                nodes.append(each.grad_fn)
                if (each.is_leaf or each.retains_grad) and each.grad is not None:
                    self._gradients.add(id(each.grad))
            if self._view(each) is not None:
                self._tensors[id(each)] = each
        return nodes

    def _walk_graph(self, pending: list[Any]) -> None:
        seen: dict[int, Any] = {}
        held: list[Any] = []
        while pending:
            if (node := pending.pop()) is None or id(node) in seen:
                continue
            seen[id(node)] = node
            pending += internals.nodes_after(node)
            if isinstance(node, internals.PYTHON_NODE):
                held += vars(node).values()
            for saved, hook in internals.saved_by(node):
                if hook is not None or saved is NotImplemented:
                    self._may_save_more = True
                    held += (saved, hook)
                elif saved is not None and (view := self._view(saved)) is not None:
                    self._saved.add(view.buffer)
        for value in _all_inside(held):
            if id(value) in self._tensors:
                self._by_autograd[id(value)] += 1
                self._saved.update(view.buffer for view in [self._view(value)] if view)


def _all_inside(pending: list[Any]) -> Iterator[Any]:
    """Each value, once for each reference that leads to it."""
    opened: dict[int, Any] = {}
    while pending:
        yield (value := pending.pop())
        if id(value) not in opened:
            opened[id(value)] = value
            pending += _parts(value)


def _parts(value: Any) -> Iterable[Any]:
    """Of the objects in which a hook or a checkpoint packs tensors."""
    kind = type(value)
    if kind is FunctionType:
        return value.__closure__ or ()
    if issubclass(kind, tuple | list | dict | CellType | functools.partial):
        return gc.get_referents(value)
    is_checkpoint = kind.__module__ == torch.utils.checkpoint.__name__
    return getattr(value, "__dict__", {}).values() if is_checkpoint else ()
