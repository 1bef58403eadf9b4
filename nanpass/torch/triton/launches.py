"""A kernel for one set of types and constants, and one launch of it."""

import sys
from collections.abc import Collection, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute, Block, Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.program import Program
from nanpass.interpreter.run import Run
from nanpass.ir import metadata
from nanpass.ir.attributes import decoded
from nanpass.ir.build.attributes import i64_array
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.extract import as_function
from nanpass.ir.functions import is_public
from nanpass.ir.locations import named_location
from nanpass.ir.ops import children
from nanpass.ir.triton.flattening import flattened
from nanpass.ir.triton.launches import LAUNCH, launch_attributes
from nanpass.ir.triton.pointers import accesses, refuse_unknown_memory, written_positions
from nanpass.ir.types import dtype_of, type_of
from nanpass.origins.kinds import Severity
from nanpass.origins.tracer import Tracer
from nanpass.reader.loading import read_printed
from nanpass.scalars.elements import Array, DType, is_integer
from nanpass.semantics.bits import from_bits
from nanpass.torch.free_memory import LIMITS


class Kernel:
    def __init__(self, ttir: str, names: Sequence[str]) -> None:
        entry = next(filter(is_public, children(read_printed(ttir.encode(), "<kernel>", LIMITS))))
        self.function = flattened(entry, "kernel")
        for argument, name in zip(self.function.regions[0].block.args, names, strict=True):
            argument.location = named_location(name)
        self.name: str = decoded(self.function, metadata.NAME)
        self.accesses = accesses(self.function)
        self.written = written_positions(self.accesses)

    @cached_property
    def obstacle(self) -> str | None:
        """Why it cannot be interpreted."""
        try:
            Program(self.function, LIMITS)
            refuse_unknown_memory(self.function)
        except UnsupportedError as error:
            return str(error)
        return None

    def scalar(self, position: int, number: float) -> Array:
        dtype = dtype_of(self.function.regions[0].block.args[position].type)
        with np.errstate(over="ignore"):
            return from_bits(number, dtype) if is_integer(dtype) else np.asarray(number).astype(dtype)

    def named(self, symbol: str) -> Operation:
        """A copy for a module."""
        function = self.function.clone()
        function.properties["sym_name"] = builtin.StringAttr(symbol)
        return function


class Outcome(NamedTuple):
    written: Sequence[Array]
    severities: set[Severity]
    """Of what a trace of the launch alone finds."""


class Launch(NamedTuple):
    """The fields are as `triton.launch` has them."""

    kernel: Kernel
    grid: tuple[int, ...]
    places: tuple[tuple[int, ...], ...]
    nan_padded: tuple[int, ...]

    def attributes(self, function: Operation) -> dict[str, Attribute]:
        own = {
            "places": builtin.ArrayAttr(map(i64_array, self.places)),
            "nan_padded": i64_array(self.nan_padded),
        }
        return launch_attributes(function, self.grid) | own

    def run(self, arrays: Sequence[Array], unset: Collection[int] = (), *, prints: bool = False) -> Outcome:
        """`unset` are the positions of the arrays that nothing has written yet."""
        run = _prepared(self, tuple((it.dtype, it.shape) for it in arrays), frozenset(unset))
        tracer = Tracer(run.again(values=arrays, output=sys.stdout if prints else None))
        if (written := tracer.trace()) is None:
            raise tracer.limit or tracer.failure or AssertionError
        return Outcome(written, {fate.severity for fate in tracer.ledger.fates()})


@lru_cache(64)
def _prepared(launch: Launch, forms: Sequence[tuple[DType, tuple[int, ...]]], unset: Collection[int]) -> Run:
    block = Block(arg_types=[builtin.TensorType(type_of(dtype), shape) for dtype, shape in forms])
    builder, function = OpBuilder.at_end(block), launch.kernel.named("kernel")
    operands = [
        builder.value("eager.unwritten", [it], it.type) if it.index in unset else it for it in block.args
    ]
    types = [operands[at].type for at in launch.kernel.written]
    results = builder.op(LAUNCH, operands, types, (), launch.attributes(function)).results
    run = Run(builtin.ModuleOp([as_function(block, results), function]), (), limits=LIMITS)
    assert run.program  # `again` shares it
    return run
