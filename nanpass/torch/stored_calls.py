"""An operator call as text in an attribute, and as a function of arrays again.

    %2 = "aten.add"(%0, %1) {call = "{\"variant\": \"Tensor\", \"arguments\": {\"self\": {\"operand\": 0}, …"}

`variant` is the overload, `arguments` are by name, and `fresh` says which of the leaves that the operator
returns are results. Before those come the tensors that it writes. A JSON object among the arguments is:

    {"operand": 0}                      a tensor; also "device", "strides", "conj" and "neg"
    {"operand": 0, "number": true}      a Python number
    {"like": "float32", "shape": …}     a tensor whose elements are not read; also "strides" and "device"
    {"torch": "float16"}                a dtype, a layout or a memory format
    {"device": "cuda:0"}, {"complex": [0, 1]}
"""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch

from nanpass.errors import UnsupportedError
from nanpass.scalars.elements import Array
from nanpass.torch import internals
from nanpass.torch.arrays import placed, to_array, to_tensor
from nanpass.torch.cpu_kernels import call_on_cpu
from nanpass.torch.operators import Operator, leaves, operator_of

CALL = "call"

_NAMED_IN_TORCH = (torch.dtype, torch.layout, torch.memory_format)
# The types of the other arguments that a call's text can hold.
SPELLED = (type(None), int, float, complex, str, torch.device, *_NAMED_IN_TORCH)


def spelled(value: Any) -> Any:
    """An argument that is no tensor, for JSON."""
    if isinstance(value, _NAMED_IN_TORCH):
        return {"torch": str(value).removeprefix("torch.")}
    if isinstance(value, torch.device):
        return {"device": str(value)}
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise UnsupportedError(f"an operator's argument of type {type(value).__name__} cannot be recorded")


def call_text(operator: Operator, arguments: Mapping[str, Any], fresh: Sequence[int]) -> str:
    return json.dumps({"variant": operator.variant, "arguments": arguments, "fresh": fresh})


@lru_cache(4096)
def stored_call(name: str, text: str) -> "StoredCall":
    return StoredCall(name, text)


class StoredCall:
    def __init__(self, name: str, text: str) -> None:
        stored = json.loads(text)
        self.arguments: dict[str, Any] = stored["arguments"]
        self.fresh: list[int] = stored["fresh"]
        overload = internals.find_overload(name.partition(".")[2], stored["variant"])
        if overload is None:
            raise UnsupportedError(f"PyTorch {torch.__version__} has no operator {name}.{stored['variant']}")
        self.operator = operator_of(overload)
        if not self.operator.can_repeat(self.arguments):
            raise UnsupportedError("this operator is random or has side effects, so it is not run again")
        self.operand_names = [name for name, value in self.arguments.items() for _ in _operands(value)]
        """For each operand, the argument that it is or belongs to."""
        stored = (leaf for leaf in leaves([*self.arguments.values()]) if type(leaf) is dict)
        self._devices = {leaf["device"] for leaf in stored if "device" in leaf} - {"cpu"}

    def is_moved(self, stand_in: Any = None) -> bool:
        """Whether it was made on an accelerator, and runs on the CPU."""
        return any(stand_in or _device(name).type == "cpu" for name in self._devices)

    def get(self, name: str) -> Any:
        """An argument that is no tensor, or its default."""
        defaults = (each.default_value for each in self.operator.parameters if each.name == name)
        return self.arguments.get(name, next(defaults, None))

    def template(self, name: str) -> str:
        """The call as Python would write it, with `{}` for each operand and without the defaults."""
        parts, by_name = [], False
        for parameter in self.operator.parameters:
            value = self.arguments.get(parameter.name, parameter.default_value)
            if parameter.name in self.operator.unread or value == parameter.default_value:
                by_name = True
                continue
            by_name = (
                by_name or parameter.kwarg_only or (parameter.has_default_value() and not _operands(value))
            )
            parts.append(f"{parameter.name}=" * by_name + ", ".join(map(_in_template, leaves(value))))
        return f"{name}({', '.join(parts)})"

    def __call__(self, *arrays: Array, stand_in: Any = None) -> list[Array]:
        """On another device than its own, the last results may be missing."""
        arguments = self.on(arrays, stand_in=stand_in)
        try:
            returned = self.run(arguments, stand_in)
        except RuntimeError as error:
            raise UnsupportedError(f"PyTorch refuses the call: {str(error).partition(chr(10))[0]}") from error
        return [to_array(tensor) for tensor in self.results(arguments, returned)]

    def run(self, arguments: Mapping[str, Any], stand_in: Any = None) -> Any:
        if self.is_moved(stand_in):
            return internals.call_plainly(call_on_cpu, self.operator, arguments)
        args, kwargs = self.operator.unbind(arguments)
        return internals.call_plainly(self.operator.overload, *args, **kwargs)

    def written(self, arguments: Mapping[str, Any]) -> list[Any]:
        """Each tensor that the call writes, as its memory holds it."""
        tensors = leaves([arguments.get(name) for name in self.operator.written(arguments)])
        return [_raw(tensor) for tensor in tensors if tensor is not None]

    def results(self, arguments: Mapping[str, Any], returned: Any) -> list[Any]:
        every = list(leaves(returned))
        return [
            *self.written(arguments),
            *(_raw(every[position]) for position in self.fresh if position < len(every)),
        ]

    def on(self, arrays: Sequence[Array], *, stand_in: Any = None) -> dict[str, Any]:
        """The arguments. What the call writes is a copy. With `stand_in`, all is on the CPU in that dtype."""
        written = self.operator.written(self.arguments)

        def tensor(stored: dict[str, Any], name: str, device: Any) -> Any:
            if "number" in stored:
                return arrays[stored["operand"]].item()
            if "like" in stored:
                dtype = stand_in or named(stored["like"])
                made = torch.empty_strided(stored["shape"], stored["strides"], dtype=dtype, device=device)
            else:
                made = to_tensor(arrays[stored["operand"]])
                if "strides" in stored and device.type != "cpu":
                    made = placed(made, stored["strides"], device)
                elif name in written or device.type != "cpu":
                    made = made.to(device, copy=True)
            if stand_in:
                return made
            made = made.conj() if "conj" in stored else made
            return internals.negated(made) if "neg" in stored else made

        return self.decoded(tensor, "cpu" if stand_in else None)

    def decoded(
        self, tensor: Callable[[dict[str, Any], str, Any], Any], device: str | None
    ) -> dict[str, Any]:
        """The arguments. `tensor` makes one of its stored form, its name and its device."""
        return {name: _decoded(stored, name, tensor, device) for name, stored in self.arguments.items()}


# Not a closure: one that calls itself is a cycle, and would keep every operand until the next collection.
def _decoded(
    stored: Any, name: str, tensor: Callable[[dict[str, Any], str, Any], Any], device: str | None
) -> Any:
    if type(stored) is not dict:
        return [_decoded(item, name, tensor, device) for item in stored] if type(stored) is list else stored
    if "torch" in stored:
        return named(stored["torch"])
    if "complex" in stored:
        return complex(*stored["complex"])
    place = torch.device(device) if device else _device(stored.get("device", "cpu"))
    return tensor(stored, name, place) if "operand" in stored or "like" in stored else place


def number_array(number: complex) -> Array | None:
    """None for an integer that no type holds."""
    array = np.asarray(number)
    return None if array.dtype.kind == "O" else array


def _operands(stored: Any) -> list[dict[str, Any]]:
    return [leaf for leaf in leaves(stored) if type(leaf) is dict and "operand" in leaf]


def _in_template(stored: Any) -> str:
    if type(stored) is not dict:
        return repr(stored).replace("{", "{{").replace("}", "}}")
    if "operand" not in stored:
        return str(complex(*stored["complex"]) if "complex" in stored else stored.get("torch", "…"))
    text = "conj({})" if "conj" in stored else "{}"
    return f"-({text})" if "neg" in stored else text


def _raw(tensor: Any) -> Any:
    tensor = tensor.conj() if tensor.is_conj() else tensor
    return internals.negated(tensor) if tensor.is_neg() else tensor


def named(name: str) -> Any:
    value = vars(torch).get(name)
    if not isinstance(value, _NAMED_IN_TORCH):
        raise UnsupportedError(f"PyTorch has no dtype, layout or memory format called {name}")
    return value


@cache
def _device(name: str) -> Any:
    """A step that was saved on another machine runs on the CPU if its device is not here."""
    device = torch.device(name)
    if device.type == "cpu":
        return device
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    is_here = accelerator is not None and accelerator.type == device.type
    return (
        device if is_here and (device.index or 0) < torch.accelerator.device_count() else torch.device("cpu")
    )
