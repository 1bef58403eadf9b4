"""Makes a kernel's body one without calls or branches between blocks, only `scf`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, reduce

from xdsl.dialects import builtin
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import Rewriter

from nanpass.errors import LimitError, UnsupportedError
from nanpass.ir import metadata
from nanpass.ir.attributes import attribute, decoded
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.functions import is_defined_function, is_public, signature
from nanpass.ir.locations import (
    Place,
    locate,
    location_name,
    named_location,
    noted,
    place_location,
    source_places,
)
from nanpass.ir.ops import Symbols, children, op_name, walk
from nanpass.ir.triton.types import KERNEL

# These order a program's threads or advise the compiler, and a program here runs as one.
_IGNORED = {
    "gpu.barrier",
    "ttg.barrier",
    "llvm.intr.assume",
    "tt.grid_dependency_wait",
    "tt.grid_dependency_launch_dependents",
}
_MOST_OPS, _DEEPEST = 200_000, 100

_Copies = dict[SSAValue, SSAValue]


def flattened(kernel: Operation, name: str) -> Operation:
    """A private function of that name, in no module. An op's location holds the calls that led to it."""
    copier, entry = _Copier(kernel, is_to_run=True), kernel.regions[0].blocks[0]
    block = Block(arg_types=entry.arg_types)
    for old, new in zip(entry.args, block.args):
        own = location_name(old.location) or (old.name_hint != f"arg{old.index}" and old.name_hint)
        new.location = named_location(own) if own else builtin.UNKNOWN_LOC
    copier.fill(block, entry, {}, (), ())
    copy = OpBuilder.at_end(Block(), copier.location(kernel, ())).op(
        op_name(kernel),
        regions=[Region(block)],
        attributes={metadata.NAME: builtin.StringAttr(decoded(kernel, "sym_name"))},
        sym_name=builtin.StringAttr(name),
        sym_visibility=builtin.StringAttr("private"),
        function_type=signature(kernel),
    )
    copy.detach()
    return copy


def inline_in_kernels(module: Operation) -> None:
    """Triton's compiler does so first, but not to a file, which it then refuses for its calls on blocks."""
    functions = [op for op in children(module) if op_name(op) == KERNEL and is_defined_function(op)]
    kept = [function for function in functions if is_public(function) or _stays(function)]
    for function in kept:
        copier, entry = _Copier(function, is_to_run=False), function.regions[0].blocks[0]
        if any(map(copier.inlines, walk(function))):
            block = Block(arg_types=entry.arg_types)
            for old, new in zip(entry.args, block.args):
                new.location, new.name_hint = old.location, old.name_hint
            copier.fill(block, entry, {}, (), ())
            function.detach_region(0).erase()
            function.add_region(Region(block))
    for function in functions if kept else ():
        if function not in kept:
            Rewriter.erase_op(function)


def _stays(function: Operation) -> bool:
    return bool(decoded(function, "noinline", False))


class _Copier:
    def __init__(self, kernel: Operation, *, is_to_run: bool) -> None:
        self._is_to_run, self._symbols, self._count, self._chain = is_to_run, Symbols(), 0, cache(_chain)
        # Newer releases count columns from 1, where Python counts from 0. Older ones put a `def` at 0.
        self._first_column = int(is_to_run and any(place.column for place in source_places(kernel.location)))

    def inlines(self, op: Operation) -> bool:
        return op_name(op) == "tt.call" and (self._is_to_run or not _stays(self._callee(op)))

    def places(self, op: Operation, callers: tuple[Place, ...]) -> tuple[Place, ...]:
        """Without the names, which in Triton are those of variables and not of functions."""
        own = source_places(op.location)
        shifted = (replace(it, column=max(it.column - self._first_column, 0), function=None) for it in own)
        return (*shifted, *callers)

    def location(self, op: Operation, callers: tuple[Place, ...]) -> builtin.LocationAttr:
        chain, in_file = self._chain(self.places(op, callers)), getattr(op.location, "file_place", None)
        return noted(chain, file_place=in_file) if in_file else chain

    def fill(
        self,
        target: Block,
        source: Block,
        copies: _Copies,
        callers: tuple[Place, ...],
        path: tuple[Block, ...],
    ) -> None:
        last, operands = self._run(
            target, source, copies | dict(zip(source.args, target.args)), callers, path
        )
        OpBuilder.at_end(target, self.location(last, callers)).op(op_name(last), operands)

    def _run(
        self,
        target: Block,
        source: Block,
        copies: _Copies,
        callers: tuple[Place, ...],
        path: tuple[Block, ...],
    ) -> tuple[Operation, Sequence[SSAValue]]:
        """Copies all from `source` to the end of its region. Gives the op that ends it, and its operands."""
        *ops, last = source.ops
        if source in path:
            raise locate(UnsupportedError("a kernel may loop only with `scf`, and may not recurse"), last)
        self._count, path = self._count + len(ops) + 1, (*path, source)
        if self._count > _MOST_OPS or len(path) > _DEEPEST:
            raise locate(LimitError("the kernel is too large once its calls are inlined"), last)
        for op in ops:
            if self.inlines(op):
                entry = self._callee(op).regions[0].blocks[0]
                inside: _Copies = dict(zip(entry.args, map(copies.__getitem__, op.operands)))
                _, results = self._run(target, entry, inside, self.places(op, callers), path)
                copies.update(zip(op.results, results))
            elif not (self._is_to_run and op_name(op) in _IGNORED):
                target.add_op(copy := op.clone_without_regions(copies))
                copy.location = self.location(op, callers)
                for old, new in zip(op.regions, copy.regions):
                    if (first := old.first_block) is not None:
                        new.add_block(block := Block(arg_types=first.arg_types))
                        self.fill(block, first, copies, callers, path)
        operands = [copies[value] for value in last.operands]
        if not last.successors:
            return last, operands
        if op_name(last) == "cf.br":
            (following,) = last.successors
            return self._run(target, following, copies | dict(zip(following.args, operands)), callers, path)
        if op_name(last) != "cf.cond_br":
            raise locate(UnsupportedError("this op is not supported in a kernel"), last)
        # An early return: each side takes all that follows it along.
        condition, *arguments = operands
        regions, location = [], self.location(last, callers)
        for following in last.successors:
            own, arguments = dict(zip(following.args, arguments)), arguments[len(following.args) :]
            end, results = self._run(side := Block(), following, copies | own, callers, path)
            OpBuilder.at_end(side, location).op("scf.yield", results)
            regions.append(Region(side))
        types = [result.type for result in results]
        return end, OpBuilder.at_end(target, location).op("scf.if", [condition], types, regions).results

    def _callee(self, call: Operation) -> Operation:
        name = attribute(call, "callee")
        callee = self._symbols.lookup(call, name) if isinstance(name, builtin.SymbolRefAttr) else None
        if callee is None or not is_defined_function(callee):
            raise locate(UnsupportedError(f"the function {name} has no body in this module"), call)
        return callee


def _chain(places: tuple[Place, ...]) -> builtin.LocationAttr:
    parts = [*map(place_location, reversed(places))]
    return reduce(lambda caller, callee: builtin.CallSiteLoc(callee, caller), parts or [builtin.UNKNOWN_LOC])
