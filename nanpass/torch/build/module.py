"""A recorded run as a module with one function, and the arrays to run it on."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from xdsl.dialects import builtin
from xdsl.ir import Attribute, SSAValue

from nanpass.interpreter.parameters import IS_PARAMETER, READ_OUT
from nanpass.ir import metadata
from nanpass.ir.build.attributes import i64_attribute
from nanpass.ir.extract import as_function
from nanpass.ir.locations import source_places
from nanpass.report.sources import users_place
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array
from nanpass.torch import internals
from nanpass.torch.arrays import to_array
from nanpass.torch.build.arguments import Argument, choose_arguments
from nanpass.torch.build.emitter import tensor_type, text
from nanpass.torch.build.locations import Locations
from nanpass.torch.build.ops import OpWriter
from nanpass.torch.record.calls import Call, CallKind
from nanpass.torch.record.memory import Buffer, View
from nanpass.torch.record.recording import Recording

_UNSEEN_HINT = (
    "code outside PyTorch's operators may have made it, such as NumPy, an extension or another thread"
)


def build_module(
    recording: Recording, calls: Sequence[Call], real: Mapping[int, Array]
) -> tuple[builtin.ModuleOp, list[Array]]:
    """The first results are `recording.results`. `real` overrules the replay for some, by position."""
    return _ModuleBuilder(recording).build(calls, real)


def build_with_views(
    recording: Recording, calls: Sequence[Call], whole: Collection[Buffer]
) -> tuple[builtin.ModuleOp, list[Array], list[View]]:
    """With the tensor that each array is of. None that is on the `whole` buffers is cut to a part."""
    builder = _ModuleBuilder(recording)
    return *builder.build(calls, {}, whole), builder.views


def results_alone(recording: Recording, real: Mapping[int, Array]) -> tuple[builtin.ModuleOp, list[Array]]:
    """For a run that cannot be replayed: a module that only gives its bad results."""
    builder = _ModuleBuilder(recording, is_replay=False)
    bad = [(recording.results[at][0], array) for at, array in real.items()]
    readouts = (call for call in recording.recorder.calls if call.kind is CallKind.READOUT)
    kept = (kept for call in readouts for kept in call.kept if kept.view.buffer not in recording.excused)
    bad += [(READ_OUT, to_array(each.tensor)) for each in kept]
    return builder.finish([], [*bad, *recording.unexplained_numbers])


class _ModuleBuilder:
    def __init__(self, recording: Recording, *, is_replay: bool = True) -> None:
        self._is_replay = is_replay
        self.recording, self.writer = recording, OpWriter()
        self.emitter, self.storages = self.writer.emitter, self.writer.storages
        self.arrays: list[Array] = []
        self.views: list[View] = []
        self._argument_attributes: list[builtin.DictionaryAttr] = []
        self._nan_settings = list(recording.recorder.nan_settings)
        self.numbers: list[tuple[str, SSAValue]] = []
        """What was read out."""

    def build(
        self, calls: Sequence[Call], real: Mapping[int, Array], whole: Collection[Buffer] = ()
    ) -> tuple[builtin.ModuleOp, list[Array]]:
        recording = self.recording
        used = [view for _, view in recording.results]
        used = [*(view for call in calls for view in (*call.reads(), *call.written)), *used]
        for argument in choose_arguments(used, recording.names, whole):
            self.storages.define(argument.view, partial(self._argument, argument), has_strides=False)
        locations = Locations(recording.stacks, recording.names)
        for call in calls:
            assert call.stack is not None
            self.emitter.builder.location, self.emitter.attributes = locations.of(call.stack)
            settings = self._nan_settings
            if settings and any(code is internals.OPTIMIZER_STEP for code, _ in call.stack.frames):
                self.emitter.attributes = {**self.emitter.attributes, metadata.NAN_SETTING: text(settings[0])}
            if call.kind is CallKind.READOUT:
                self._readout(call)
            else:
                self.writer.write(call)
        self.emitter.builder.location, self.emitter.attributes = builtin.UNKNOWN_LOC, {}
        results = [
            (name, self._result(name, view, real.get(at)))
            for at, (name, view) in enumerate(recording.results)
        ]
        return self.finish([*results, *self.numbers], recording.unexplained_numbers)

    def finish(
        self, results: list[tuple[str, SSAValue]], unseen: Sequence[tuple[str, Array]]
    ) -> tuple[builtin.ModuleOp, list[Array]]:
        results += [(name, self._unseen(name, (), array)) for name, array in unseen]
        names = [self._result_attributes(name) for name, _ in results]
        function = as_function(
            self.emitter.block,
            [value for _, value in results],
            "main",
            arg_attrs=builtin.ArrayAttr(self._argument_attributes),
            res_attrs=builtin.ArrayAttr(names),
        )
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            function.attributes[metadata.RANK] = i64_attribute(torch.distributed.get_rank())
        return builtin.ModuleOp([function, *self.writer.kernels.values()]), self.arrays

    def _result_attributes(self, name: str) -> builtin.DictionaryAttr:
        return builtin.DictionaryAttr({metadata.RESULT_NAME: text(name)} | self._if_parameter(name))

    def _if_parameter(self, name: str | None) -> dict[str, Attribute]:
        is_parameter = name is not None and name.removesuffix("[…]") in self.recording.names.parameters
        return {IS_PARAMETER: builtin.UnitAttr()} if is_parameter else {}

    def _argument(self, argument: Argument) -> SSAValue:
        """It stands where it is first read."""
        block, location = self.emitter.block, self.emitter.builder.location or builtin.UNKNOWN_LOC
        value = block.insert_arg(tensor_type(argument.view.layout), len(self.arrays))
        value.location = location if argument.name is None else builtin.NameLoc(text(argument.name), location)
        self.arrays.append(argument.array())
        self.views.append(argument.view)
        attributes = self._if_parameter(argument.name)
        key = self.recording.names.settings.get(argument.name or "")
        if key is not None and np.isnan(widen(self.arrays[-1])).any():
            self._nan_settings.append(key)
            attributes[metadata.NAN_SETTING] = text(key)
        self._argument_attributes.append(builtin.DictionaryAttr(attributes))
        return value

    def _readout(self, call: Call) -> None:
        """A float that goes to Python is a result. An integer or a truth value is taken to steer it."""
        for view in call.reads():
            if view.buffer in self.recording.excused:
                continue
            value, dtype = self.storages.read(view), view.layout.dtype
            if dtype.is_floating_point or dtype.is_complex:
                place = users_place(list(source_places(self.emitter.builder.location or builtin.UNKNOWN_LOC)))
                where = f" at {Path(place.file).name}:{place.line}" if place else ""
                name = READ_OUT + where
                for kept in call.kept:
                    value = self._unseen(name, [value], to_array(kept.tensor))
                self.numbers.append((name, value))
            else:
                self.emitter.op("eager.use", [value], (), {metadata.NAME: "Tensor.item"})

    def _result(self, name: str, view: View, real: Array | None) -> SSAValue:
        value = self.storages.read(view)
        return value if real is None else self._unseen(name, [value], real)

    def _unseen(self, name: str, replayed: Sequence[SSAValue], real: Array) -> SSAValue:
        words = {metadata.NAME: "result", metadata.MESSAGE: f"{name} holds {{value}}"}
        if self._is_replay:
            words[metadata.MESSAGE] += ", which the replay does not explain"
            words[metadata.HINT] = _UNSEEN_HINT
        return self.writer.kept(replayed, [real], words, ["aligned"])[0]
