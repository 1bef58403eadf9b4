"""The user's names for layers and tensors: `encoder.block.6`, `0.weight`, `0.weight.grad`, `batch['x']`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from nanpass.torch.record.memory import Buffer, Buffers, Layout, View
from nanpass.torch.record.objects import Named, Search, attributes, is_initialised_tensor

MOST_OBJECTS = 100_000
_MODULES_OWN = frozenset(vars(torch.nn.Module()))


class Names:
    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self.views: defaultdict[Buffer, list[tuple[str, Layout]]] = defaultdict(list)
        """For each storage that can be reached, the tensors on it, the best name first."""
        self._at_first: defaultdict[Buffer, list[tuple[str, Layout]]] = defaultdict(list)
        """As `views`, when the call began. `x.data = …` gives a tensor another storage."""
        self._first_views: dict[int, View] = {}
        self.parameters: set[str] = set()
        self.settings: dict[str, str] = {}
        """For a tensor that is a setting of an optimizer, its key in the group."""
        self.layers: list[tuple[str, Any]] = []
        self._scopes: dict[int, str] = {}
        self._tensors: dict[int, Named] = {}

    def add_argument(self, name: str, tensor: Any, view: View | None) -> None:
        """`view` is where it was before the call."""
        self._tensors.setdefault(id(tensor), (name, tensor))
        if view is not None:
            self._first_views[id(tensor)] = view

    def add(self, name: str, tensor: Any) -> None:
        if is_initialised_tensor(tensor):
            self._tensors.setdefault(id(tensor), (name, tensor))
            if isinstance(tensor, torch.nn.Parameter) or (tensor.is_leaf and tensor.requires_grad):
                self.parameters.add(name)
            if (view := self._buffers.part(tensor)) is not None:
                self.views[view.buffer].append((name, view.layout))
                first = self._first_views.get(id(tensor), view)
                self._at_first[first.buffer].append((name, first.layout))

    def search(self, roots: Iterable[Named], called: Iterable[Any], optimizers: Iterable[Any]) -> None:
        """Names all that `roots`, the modules that were `called` and the optimizers that stepped hold."""
        search, called = Search(MOST_OBJECTS), list(called)
        self._first_views = {id(leaf): view for leaf, view in self._buffers.leaves} | self._first_views
        found = list(search(roots))
        for name, tensor in self._tensors.copy().values():
            self.add(name, tensor)
        modules = [item for item in found if isinstance(item[1], torch.nn.Module)]
        modules += [(type(module).__name__, module) for module in called]
        found += search(list(self._modules(modules, called)))
        for name, tensor in found:
            self.add(name, tensor)
        for leaf, _ in self._buffers.leaves:
            self._tensors.setdefault(id(leaf), (f"a tensor of shape {list(leaf.shape)}", leaf))
        for name, tensor in list(self._tensors.values()):
            if tensor.is_leaf or tensor.retains_grad:
                self.add(f"{name}.grad", tensor.grad)
        for name, optimizer in [*found, *(("optimizer", optimizer) for optimizer in optimizers)]:
            if isinstance(optimizer, torch.optim.Optimizer):
                self._optimizer(name, optimizer, search)

    def _modules(self, modules: list[Named], called: list[Any]) -> Iterator[Named]:
        """Names layers, parameters and buffers, and gives the modules' other attributes.

        A model is named from its top, as in its `state_dict`. Only among several is its own name added.
        """
        inner = {id(child) for _, module in modules for child in list(module.modules())[1:]}
        roots = {id(module): (name, module) for name, module in reversed(modules) if id(module) not in inner}
        called_ids = set(map(id, called))
        models = [module for _, module in roots.values() if any(True for _ in module.children())]
        models = [model for model in models if not called_ids.isdisjoint(map(id, model.modules()))] or models
        for name, root in reversed(roots.values()):
            prefix = "" if len(models) == 1 and root is models[0] else name
            for path, module in root.named_modules(prefix=prefix):
                if id(module) not in self._scopes:
                    self._scopes[id(module)] = path
                    self.layers.append((path, module))
                dot = f"{path}." if path else ""
                for key, tensor in (
                    *module.named_parameters(recurse=False),
                    *module.named_buffers(recurse=False),
                ):
                    self.add(dot + key, tensor)
                yield from ((dot + key, it) for key, it in attributes(module) if key not in _MODULES_OWN)

    def _optimizer(self, name: str, optimizer: Any, search: Search) -> None:
        for at, group in enumerate(optimizer.param_groups):
            for key, setting in group.items():
                if is_initialised_tensor(setting):
                    self.add(f"{name}.param_groups[{at}][{key!r}]", setting)
                    self.settings[self._tensors[id(setting)][0]] = key
            for position, parameter in enumerate(group["params"]):
                if id(parameter) not in self._tensors:
                    own = f"{name}.param_groups[{at}]['params'][{position}]"
                    self.add(own, parameter)
                    self.add(f"{own}.grad", parameter.grad)
                own = self._tensors.get(id(parameter), ("…",))[0]
                for item in search([(f"{name}.state[{own}]", optimizer.state.get(parameter))]):
                    self.add(*item)

    @property
    def tensors(self) -> list[Named]:
        """Each under its best name."""
        return list(self._tensors.values())

    def of(self, tensor: Any) -> str | None:
        return self._tensors.get(id(tensor), (None,))[0]

    def of_storage(self, storage: Any) -> tuple[str, Layout] | None:
        """The best name of a tensor on it."""
        return next((it[0] for buffer, it in self.views.items() if it and buffer.storage() is storage), None)

    def scope(self, module: Any) -> str | None:
        return self._scopes.get(id(module)) or None

    def around(self, view: View) -> tuple[str, Layout] | None:
        """The named tensor that the view is, or is a part of."""
        return _around(self.views, view)

    def around_at_first(self, view: View) -> tuple[str, Layout] | None:
        return _around(self._at_first, view)


def _around(views: Mapping[Buffer, list[tuple[str, Layout]]], view: View) -> tuple[str, Layout] | None:
    return next((item for item in views.get(view.buffer, ()) if item[1].contains(view.layout)), None)
