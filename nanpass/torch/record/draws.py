"""What a compiled graph gets from calls that cannot be made again: random ones, collectives, custom ops."""

import ast
import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch

from nanpass.errors import UnsupportedError
from nanpass.torch import internals
from nanpass.torch.graphs import Node
from nanpass.torch.operators import Operator, cloned, leaves, operator_of

_PURE = ("prims", "inductor", "mkl", "mkldnn", "onednn", "quantized", "quantized_decomposed", "fsdp")


def may_draw(node: Node) -> bool:
    namespace, _, rest = node.target.partition(".")
    if namespace != "aten":
        return node.base == "inductor_seeds" or namespace not in (*_PURE, "", "self")
    overload = internals.find_overload(node.base, rest.partition(".")[2] or "default")
    if overload is None or not isinstance(call := node.expression, ast.Call):
        return False
    operator = operator_of(overload)
    given = operator.bind(call.args, {str(each.arg): each.value for each in call.keywords})
    return not operator.can_repeat({name: getattr(value, "value", value) for name, value in given.items()})


def _draws(operator: Operator, given: Mapping[str, Any]) -> bool:
    return not (operator.is_view or operator.name.partition(".")[0] in _PURE or operator.can_repeat(given))


def _written(operator: Operator, given: Mapping[str, Any]) -> list[Any]:
    return [*filter(torch.is_tensor, leaves([given.get(name) for name in operator.written(given)]))]


def _key(operator: Operator, given: Mapping[str, Any]) -> object:
    """The compiled code may call another form of the operator than the graph does, and in another order."""
    read = leaves([value for name, value in given.items() if name not in operator.outs])
    return operator.base, [tuple(tensor.shape) for tensor in read if torch.is_tensor(tensor)]


class Draw:
    def __init__(self, key: object, result: Any, written: list[Any]) -> None:
        self.key, self.result, self.written, self.is_taken = key, result, written, False

    def take(self) -> None:
        self.result, self.is_taken = cloned(self.result), True
        self.written = cloned(self.written)

    @property
    def tensors(self) -> list[Any]:
        return self.written or [*filter(torch.is_tensor, leaves(self.result))]


class Keeping(internals.DispatchMode):
    """Around the real call."""

    def __init__(self) -> None:
        super().__init__()
        self.draws: list[Draw] = []
        self.collectives: list[Mapping[str, Any]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operator = operator_of(func)
        given, result = operator.bind(args, kwargs or {}), operator.run(*args, **(kwargs or {}))
        if operator.base == "wait_tensor":
            for draw in self.draws:
                if not draw.is_taken and draw.tensors[0].untyped_storage() is args[0].untyped_storage():
                    draw.take()
        elif _draws(operator, given):
            self.draws.append(Draw(_key(operator, given), result, _written(operator, given)))
            if operator.is_collective:
                self.collectives.append({name: it for name, it in given.items() if "group" in name})
            else:
                self.draws[-1].take()
        return result


class Giving(internals.DispatchMode):
    """Around any later run of the graph, compiled or not."""

    def __init__(self, draws: Sequence[Draw]) -> None:
        super().__init__()
        self._draws = [draw for draw in draws if draw.is_taken]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operator, kwargs = operator_of(func), kwargs or {}
        given = operator.bind(args, kwargs)
        if operator.draws_from_seed:
            return _from_seed(operator, given)
        if not _draws(operator, given):
            return func(*args, **kwargs)
        draw = next((draw for draw in self._draws if draw.key == _key(operator, given)), None)
        if draw is None:
            raise UnsupportedError(f"what {operator.name} gave is not known")
        self._draws.remove(draw)
        for target, value in zip(written := _written(operator, given), draw.tensors):
            target.copy_(value)
        return written[0] if written and torch.is_tensor(draw.result) else cloned(draw.result)


@internals.unobserved
def _from_seed(operator: Operator, given: Mapping[str, Any]) -> Any:
    """Only Inductor's own kernel has its numbers. They depend on the seed and the flat index alone."""
    options = tuple((name, value) for name, value in given.items() if name not in ("size", "seed"))
    count, seed = math.prod(given["size"]), given["seed"]
    like = torch.empty(max(count, 2), dtype=torch.bool, device=seed.device)
    return (
        _generator(operator, options, seed.device)(like, seed.clone())[0][:count]
        .reshape(given["size"])
        .clone()
    )


@cache
def _generator(operator: Operator, options: tuple[tuple[str, Any], ...], device: Any) -> Any:
    def draw(like: Any, seed: Any) -> list[Any]:
        return [operator.overload(size=[like.size(0)], seed=seed, **dict(options))]

    return torch.compile(draw, dynamic=True, fullgraph=True)
