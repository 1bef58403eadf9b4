"""Writes recorded calls as ops."""

import cmath
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from xdsl.dialects import builtin
from xdsl.ir import Operation, SSAValue

from nanpass.ir import metadata
from nanpass.ir.constants import from_array
from nanpass.ir.triton.launches import LAUNCH
from nanpass.scalars.elements import Array
from nanpass.torch.arrays import to_array
from nanpass.torch.build.emitter import Emitter, array_type, tensor_type, text
from nanpass.torch.build.storages import Storages
from nanpass.torch.functions import name_in_mlir
from nanpass.torch.operators import Operator, leaves
from nanpass.torch.record.calls import Call, CallKind
from nanpass.torch.record.memory import View
from nanpass.torch.stored_calls import CALL, call_text, number_array, spelled
from nanpass.torch.supports import support
from nanpass.torch.triton.launches import Kernel, Launch

# Their lists of tensors are parallel, and each position is computed by itself.
_PER_TENSOR = "_fused_adam _fused_adamw _fused_adagrad _fused_sgd _amp_foreach_non_finite_check_and_unscale"
# Of these, each result element owes its value to the operands' elements at its own index alone.
_ALIGNED = "allreduce allreduce_coalesced all_reduce reduce broadcast native_dropout normal rrelu_with_noise"

_COLLECTIVE = {
    metadata.MESSAGE: "{value} arrived through a collective",
    metadata.HINT: "look at the other ranks' reports; if none names an origin, the sum itself overflowed",
}
_UNSET = {
    metadata.MESSAGE: "memory that no operator has written holds {value}",
    metadata.HINT: "it is not initialised, or a kernel outside PyTorch's dispatcher wrote it",
}
_EXPOSED = {
    metadata.NAME: "Tensor.numpy",
    metadata.MESSAGE: "{value} was written to this tensor through NumPy",
}


class OpWriter:
    def __init__(self) -> None:
        self.emitter = Emitter()
        self.storages = Storages(self.emitter)
        self.kernels: dict[Kernel, Operation] = {}
        """The Triton kernels that the module needs."""
        self._numbers: dict[tuple[int, str], SSAValue] = {}

    def write(self, call: Call) -> None:
        operator, results = call.operator, call.results
        tensors = [kept.tensor for kept in call.kept]
        if call.kind is CallKind.COMPUTED:
            assert operator is not None
            for part in _per_tensor(call, operator):
                self._computed(part, operator)
        elif call.kind is CallKind.LITERAL:
            self.storages.write(results[0], self.emitter.constant(to_array(tensors[0])), has_strides=False)
        elif call.kind is CallKind.SAME:
            (source,) = call.reads()
            has_strides = source.layout.strides == results[0].layout.strides
            self.storages.write(results[0], self.storages.read(source), has_strides=has_strides)
        elif call.kind is CallKind.LAUNCH:
            self._launch(call, call.launch)
        elif call.kind is CallKind.EMPTY and tensors[0] is None and results[0].buffer.unwritten is not None:
            assert operator is not None
            said = {metadata.NAME: operator.name, **results[0].buffer.unwritten}
            op = self.emitter.op("eager.unwritten", (), [tensor_type(results[0].layout)], said)
            self.storages.write(results[0], op.results[0], has_strides=False)
        elif any(tensor is None for tensor in tensors):
            return  # nothing read what it left
        else:
            words, aligned = call.words or _EXPOSED, len([*call.reads()]) < 2
            if operator is not None:
                words = (
                    _COLLECTIVE if operator.is_collective else _UNSET if call.kind is CallKind.EMPTY else {}
                )
                words, aligned = {metadata.NAME: operator.name, **words}, operator.base in _ALIGNED.split()
            operands = [self.storages.read(view) for view in call.reads()]
            flags = ["aligned"] * aligned + ["quantizes"] * bool(operator and operator.quantizes)
            if operator is not None and (draws := support(operator, call.arguments, results[0].layout.dtype)):
                words = {**words, "support": json.dumps(draws)}
            values = self.kept(operands, [to_array(tensor) for tensor in tensors], words, flags)
            for view, value in zip(results, values):
                self.storages.write(view, value, has_strides=False)

    def kept(
        self,
        operands: Sequence[SSAValue],
        arrays: Sequence[Array],
        words: Mapping[str, str],
        flags: Sequence[str],
    ) -> Sequence[SSAValue]:
        """An op that gives these arrays, whatever its operands are."""
        types = [array_type(array.dtype, array.shape) for array in arrays]
        values = builtin.ArrayAttr([from_array(array, type_) for array, type_ in zip(arrays, types)])
        units = dict.fromkeys(flags, builtin.UnitAttr())
        return self.emitter.op("eager.kept", operands, types, words, values=values, **units).results

    def _launch(self, call: Call, launch: Launch) -> None:
        if launch.kernel not in self.kernels:
            self.kernels[launch.kernel] = launch.kernel.named(f"{launch.kernel.name}.{len(self.kernels)}")
        arguments = call.arguments["arguments"]
        operands = [
            self.storages.read(it) if type(it) is View else self.emitter.constant(it) for it in arguments
        ]
        types = [tensor_type(it.layout) for it in call.written]
        own = launch.attributes(self.kernels[launch.kernel])
        for view, value in zip(call.written, self.emitter.op(LAUNCH, operands, types, None, **own).results):
            self.storages.write(view, value, has_strides=False)

    def _computed(self, call: Call, operator: Operator) -> None:
        operands: list[SSAValue] = []
        arguments = {
            name: self._argument(value, operands, name in operator.unread, name in operator.numbers)
            for name, value in call.arguments.items()
            if name != "pin_memory"
        }
        results = call.results
        types = [tensor_type(view.layout) for view in results]
        own = name_in_mlir(operator, arguments, [value.type for value in operands], types[0])
        words = {} if own is None else {metadata.NAME: own}
        if own is not None and metadata.WITHIN not in self.emitter.attributes:
            words[metadata.WITHIN] = call.within or operator.name
        stored = call_text(operator, arguments, [position for position, _ in call.fresh])
        op = self.emitter.op(operator.name, operands, types, words, **{CALL: text(stored)})
        for view, value in zip(results, op.results):
            self.storages.write(view, value)

    def _argument(self, value: Any, operands: list[SSAValue], is_unread: bool, takes_number: bool) -> Any:
        if type(value) is list:
            return [self._argument(item, operands, is_unread, takes_number) for item in value]
        if type(value) is View:
            layout, device = value.layout, value.buffer.device
            stored: dict[str, Any] = {"operand": len(operands)}
            if is_unread:
                like = spelled(layout.dtype)["torch"]
                stored = {"like": like, "shape": layout.shape, "strides": layout.strides}
            else:
                operands.append(self.storages.read(value))
            flags = {
                "device": device.type != "cpu" and str(device),
                "strides": device.type != "cpu" and not layout.is_dense and layout.strides,
                "conj": value.is_conj,
                "neg": value.is_neg,
            }
            return stored | {key: flag for key, flag in flags.items() if flag}
        is_number = takes_number and isinstance(value, int | float | complex)
        if is_number and (array := number_array(value)) is not None:
            operands.append(self._number(value, array))
            return {"operand": len(operands) - 1, "number": True}
        return spelled(value)

    def _number(self, number: complex, array: Array) -> SSAValue:
        """One constant serves all the runs of a line."""
        key = (id(self.emitter.builder.location), repr(number))
        if key not in self._numbers or not cmath.isfinite(number):
            self._numbers[key] = self.emitter.constant(array)
        return self._numbers[key]


def _per_tensor(call: Call, operator: Operator) -> Iterator[Call]:
    """An op on lists of tensors as one call for each position, so that a NaN stays with its parameter."""
    lists = {name: value for name, value in call.arguments.items() if type(value) is list and value}
    count = len(next(iter(lists.values()), ()))
    is_parallel = operator.is_foreach or operator.base in _PER_TENSOR.split()
    if not is_parallel or count < 2 or len(call.fresh) not in (0, count):
        yield call
        return
    for at in range(count):
        arguments = call.arguments | {name: value[at : at + 1] for name, value in lists.items()}
        if type(numbers := arguments.get("scalars")) is View:  # one number for each position
            layout = numbers.layout
            one = layout._replace(shape=(1,), offset=layout.offset + at * layout.strides[0])
            arguments["scalars"] = numbers._replace(layout=one)
        written = [view for name in operator.writes for view in leaves(arguments.get(name)) if view]
        fresh = [(0, view) for _, view in call.fresh[at : at + 1]]
        yield replace(call, arguments=arguments, written=written, fresh=fresh)
