"""Prints a module so that nanpass and real MLIR both read back the same ops, locations and bits."""

import io
from typing import IO, Any

from xdsl.dialects import builtin
from xdsl.ir import Attribute, BlockArgument, Operation, Region, SSAValue
from xdsl.printer import Printer

from nanpass.ir.constants import from_array, to_array
from nanpass.ir.exact import Blob, FileRangeLoc, Resource
from nanpass.ir.locations import module_note, was_generic
from nanpass.ir.types import optional_dtype
from nanpass.reader import misprints
from nanpass.reader.op_classes import written_properties
from nanpass.reader.resources import write_resources
from nanpass.reader.source import name_or_quote, quote

_LONGEST_KEPT = 4096


def to_text(module: Operation, *, generic: bool = False, locations: bool | None = None) -> str:
    """The module as MLIR text, weights included. By default it has locations if any op has one."""
    stream = io.StringIO()
    write_text(module, stream, generic=generic, locations=locations)
    return stream.getvalue()


def write_text(
    module: Operation, stream: IO[str], *, generic: bool = False, locations: bool | None = None
) -> None:
    if locations is None:
        locations = any(map(_has_location, module.walk()))
    printer = _ModulePrinter(stream, generic or bool(module_note(module, "generic_form")), locations)
    printer.print_op(module)
    stream.write("\n")
    stream.writelines(f"{alias} = loc({text})\n" for text, alias in printer.aliases.items())
    others: Any = module_note(module, "other_resources") or {}
    write_resources(stream, printer.blobs, others)


def _has_location(op: Operation) -> bool:
    arguments = (argument for region in op.regions for block in region.blocks for argument in block.args)
    return any(not isinstance(item.location, builtin.UnknownLoc) for item in (op, *arguments))  # type: ignore[attr-defined]


def _has_custom_form(op: Operation) -> bool:
    return (
        type(op).print is not Operation.print and not was_generic(op) and not misprints.needs_generic_form(op)
    )


class _ModulePrinter(Printer):
    def __init__(self, stream: IO[str], generic: bool, locations: bool) -> None:
        super().__init__(stream, print_generic_format=generic, print_debuginfo=locations)
        self.aliases: dict[str, str] = {}
        self.blobs: dict[str, Blob] = {}
        self._spelled: dict[int, tuple[Attribute, str]] = {}
        """By id, since a hash walks the whole attribute. Holding the attribute keeps its id unique."""
        self._alias_of: dict[int, tuple[Attribute, str]] = {}

    def print_string(self, text: str, *, indent: int | None = None) -> None:
        self.stream.write(text)

    def print_bytes_literal(self, bytestring: bytes) -> None:
        self.stream.write(quote(bytestring))

    def print_string_literal(self, string: str) -> None:
        self.stream.write(quote(string))

    def _name(self, value: SSAValue) -> str:
        name = self._ssa_values.get(value)
        if name is None:
            if hint := value.name_hint:
                name, taken = hint, self.ssa_names
                while name in taken:
                    taken[hint] += 1
                    name = f"{hint}_{taken[hint]}"
                taken[name] = 0
            else:
                name = self._get_new_valid_name_id()
            self._ssa_values[value] = name
        return name

    def print_ssa_value(self, value: SSAValue) -> str:
        name = self._name(value)
        self.stream.write("%" + name)
        return name

    def print_block_argument(self, arg: BlockArgument, print_type: bool = True) -> None:
        self.print_ssa_value(arg)
        if print_type:
            location = f" loc({self._alias(arg.location)})" if self.print_debuginfo else ""
            self.stream.write(f": {self._spell(arg.type)}{location}")

    def print_attribute(self, attribute: Attribute) -> None:
        self.stream.write(self._spell(attribute))

    def _spell(self, attr: Attribute) -> str:
        known = self._spelled.get(id(attr))
        if known is not None and not self.printing_location:
            return known[1]
        stream, self.stream = self.stream, (buffer := io.StringIO())
        if isinstance(attr, Resource):
            buffer.write(f"dense_resource<{name_or_quote(self._blob_name(attr))}> : {self._spell(attr.type)}")
        elif "spelling" in vars(attr):
            buffer.write(vars(attr)["spelling"])
        else:
            super().print_attribute(_exact(attr))
        self.stream, text = stream, buffer.getvalue()
        if len(text) <= _LONGEST_KEPT and "loc(" not in text and not self.printing_location:
            self._spelled[id(attr)] = attr, text
        return text

    def _blob_name(self, attr: Resource) -> str:
        """Ops from two files may name different weights alike."""
        name = attr.resource_handle.data
        while self.blobs.setdefault(name, attr.blob).data != attr.blob.data:
            name += "_"
        return name

    def print_op(self, op: Operation) -> None:
        """As xDSL's, but faster in generic form, and with each location as an alias."""
        write = self.stream.write
        if op.results:
            write(", ".join(["%" + self._name(result) for result in op.results]) + " = ")
        is_generic = isinstance(op, builtin.UnregisteredOp)
        name = op.op_name.data if isinstance(op, builtin.UnregisteredOp) else op.name
        isolated = name in ("func.func", "builtin.module")
        if isolated:
            self.enter_scope()
        if is_generic or self.print_generic_format or not _has_custom_form(op):
            self._print_generic(op, name)
        elif misprints.is_declaration_with_attributes(op):
            self._print_declaration(op)
        else:
            write(name)
            op.print(self)
        if isolated:
            self.exit_scope()
        if self.print_debuginfo:
            write(f" loc({self._alias(op.location)})")

    def print_region(
        self,
        region: Region,
        print_entry_block_args: bool = True,
        print_empty_block: bool = True,
        print_block_terminators: bool = True,
    ) -> None:
        terminators = print_block_terminators or misprints.needs_terminator(region)
        super().print_region(region, print_entry_block_args, print_empty_block, terminators)

    def _print_declaration(self, op: Any) -> None:
        def typed(types: Any, dictionaries: Any) -> str:
            entries = [{}] * len(types) if dictionaries is None else [item.data for item in dictionaries]
            items = (
                self._spell(t) + (f" {self._dictionary(e)}" if e else "") for t, e in zip(types, entries)
            )
            return f"({', '.join(items)})"

        visibility = f"{op.sym_visibility.data} " if op.sym_visibility else ""
        inputs, outputs = op.function_type.inputs, op.function_type.outputs
        self.stream.write(
            f"func.func {visibility}@{name_or_quote(op.sym_name.data)}"
            f"{typed(inputs, op.arg_attrs)} -> {typed(outputs, op.res_attrs)}"
        )
        self.print_op_attributes(op.attributes, print_keyword=True)

    def _print_generic(self, op: Operation, name: str) -> None:
        write, spell = self.stream.write, self._spell
        write(f"{quote(name)}({', '.join(['%' + self._name(operand) for operand in op.operands])})")
        if op.successors:
            self.print_successors(op.successors)
        if properties := written_properties(op):
            write(f" <{self._dictionary(properties)}>")
        self.print_regions(op.regions)
        if op.attributes.keys() - {"op_name__"}:
            write(" " + self._dictionary(op.attributes))
        results = ", ".join([spell(result.type) for result in op.results])
        if len(op.results) != 1 or results.startswith("("):
            results = f"({results})"
        write(f" : ({', '.join([spell(operand.type) for operand in op.operands])}) -> {results}")

    def _dictionary(self, entries: dict[str, Attribute]) -> str:
        items = [
            name_or_quote(key) + ("" if isinstance(attr, builtin.UnitAttr) else f" = {self._spell(attr)}")
            for key, attr in entries.items()
            if key != "op_name__"
        ]
        return "{" + ", ".join(items) + "}"

    def _alias(self, location: Attribute) -> str:
        """Names the parts first, with no recursion: a call stack can be deep."""
        pending = [location]
        while pending:
            parts = _parts(pending[-1])
            if unnamed := [part for part in parts if id(part) not in self._alias_of]:
                pending += unnamed
            else:
                current = pending.pop()
                text = self._spell_location(current, [self._alias_of[id(part)][1] for part in parts])
                alias = self.aliases.setdefault(text, f"#loc{len(self.aliases) or ''}")
                self._alias_of[id(current)] = current, alias
        return self._alias_of[id(location)][1]

    def _spell_location(self, location: Attribute, parts: list[str]) -> str:
        match location:
            case builtin.FileLineColLoc():
                text = f"{self._spell(location.filename)}:{location.line.data}:{location.column.data}"
                if isinstance(location, FileRangeLoc):
                    end_line = "" if location.end_line == location.line.data else location.end_line
                    text += f" to {end_line}:{location.end_column}"
                return text
            case builtin.NameLoc():
                return self._spell(location.desc) + "".join(f"({part})" for part in parts)
            case builtin.CallSiteLoc():
                return f"callsite({parts[0]} at {parts[1]})"
            case builtin.FusedLoc():
                bare = isinstance(location.metadata, builtin.NoneAttr)
                return f"fused{'' if bare else f'<{self._spell(location.metadata)}>'}[{', '.join(parts)}]"
        return "unknown"


def _parts(location: Attribute) -> tuple[Attribute, ...]:
    match location:
        case builtin.NameLoc() if not isinstance(location.location, builtin.NoneAttr):
            return (location.location,)
        case builtin.CallSiteLoc():
            return location.callee, location.caller
        case builtin.FusedLoc() if isinstance(location.locations, builtin.ArrayAttr):
            return location.locations.data
    return ()


def _exact(attr: Attribute) -> Attribute:
    """A constant that was built with xDSL's own classes, in a form that prints right."""
    stock = type(attr) in (builtin.DenseIntOrFPElementsAttr, builtin.DenseResourceAttr)
    if stock and isinstance(attr, builtin.TypedAttribute) and optional_dtype(attr.get_type()) is not None:
        return from_array(to_array(attr), attr.get_type())
    return attr
