"""Prints a module so that nanpass and real MLIR both read back the same ops, locations and bits."""

import io
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from typing import IO, Any

from xdsl.dialects import builtin
from xdsl.ir import Attribute, BlockArgument, Operation, Region, SSAValue
from xdsl.printer import Printer

from nanpass.ir.constants import from_array, to_array
from nanpass.ir.exact import Blob, Dense, Resource
from nanpass.ir.locations import is_default, module_note, was_generic
from nanpass.ir.ops import all_ops, is_self_contained, op_name
from nanpass.ir.shortcuts import form_of, operands_of, successors_of, value_type
from nanpass.ir.types import optional_dtype
from nanpass.reader import misprints
from nanpass.reader.location_printer import LocationAliases
from nanpass.reader.resources import write_resources
from nanpass.reader.source import name_or_quote, quote

_LONGEST_KEPT = 4096
_GENERIC = builtin.UnregisteredOp.name
_quoted, _key = lru_cache(1024)(quote), lru_cache(1024)(name_or_quote)


def to_text(module: Operation, *, generic: bool = False, locations: bool | None = None) -> str:
    """The module as MLIR text, weights included. By default it has locations if any op has one."""
    stream = io.StringIO()
    write_text(module, stream, generic=generic, locations=locations)
    return stream.getvalue()


def write_text(
    module: Operation, stream: IO[str], *, generic: bool = False, locations: bool | None = None
) -> None:
    if locations is None:
        locations = _has_locations(module)
    printer = _ModulePrinter(stream, generic or bool(module_note(module, "generic_form")), locations)
    printer.print_op(module)
    stream.write("\n")
    stream.write(printer.locations.definitions())
    others: Any = module_note(module, "other_resources") or {}
    write_resources(stream, printer.blobs, others)


def _has_locations(module: Operation) -> bool:
    ops = all_ops(module)
    blocks = [block for op in ops if op.regions for region in op.regions for block in region.blocks]
    items: list[Any] = [*ops, *(argument for block in blocks for argument in block.args)]
    return {type(item.location) for item in items} != {builtin.UnknownLoc}


class _ModulePrinter(Printer):
    def __init__(self, stream: IO[str], generic: bool, locations: bool) -> None:
        super().__init__(stream, print_generic_format=generic, print_debuginfo=locations)
        self.locations = LocationAliases(self._spell)
        self.blobs: dict[str, Blob] = {}
        self._spelled: dict[int, tuple[Attribute, str]] = {}
        """By id, since a hash walks the whole attribute. Holding the attribute keeps its id unique."""
        self._names: dict[int, str] = {}
        """Of values, by id."""
        self._templates: dict[Hashable, str] = {}

    def print_string(self, text: str, *, indent: int | None = None) -> None:
        self.stream.write(text)

    def print_bytes_literal(self, bytestring: bytes) -> None:
        self.stream.write(quote(bytestring))

    def print_string_literal(self, string: str) -> None:
        self.stream.write(quote(string))

    def _name(self, value: SSAValue) -> str:
        """With its `%`."""
        known = self._names.get(id(value))
        if known is None:
            if hint := value.name_hint:
                name, taken = hint, self.ssa_names
                while name in taken:
                    taken[hint] += 1
                    name = f"{hint}_{taken[hint]}"
                taken[name] = 0
            else:
                name = self._get_new_valid_name_id()
            known = self._names[id(value)] = "%" + name
        return known

    def print_ssa_value(self, value: SSAValue) -> str:
        name = self._name(value)
        self.stream.write(name)
        return name[1:]

    def print_block_argument(self, arg: BlockArgument, print_type: bool = True) -> None:
        self.print_ssa_value(arg)
        if print_type:
            location = f" loc({self.locations.alias(arg.location)})" if self.print_debuginfo else ""
            self.stream.write(f": {self._spell(arg.type)}{location}")

    def print_attribute(self, attribute: Attribute) -> None:
        self.stream.write(self._spell(attribute))

    def _spell(self, attr: Attribute) -> str:
        known = self._spelled.get(id(attr))
        if known is not None and not self.printing_location:
            return known[1]
        if type(attr) is builtin.StringAttr:
            text = quote(attr.data)
        elif type(attr) is builtin.SymbolRefAttr and not attr.nested_references.data:
            text = "@" + name_or_quote(attr.root_reference.data)
        elif type(attr) is Dense:
            text = f"{attr.text_without_type()} : {self._spell(attr.type)}"
        elif type(attr) is Resource:
            text = f"dense_resource<{name_or_quote(self._blob_name(attr))}> : {self._spell(attr.type)}"
        else:
            text = vars(attr).get("spelling") or self._captured(super().print_attribute, _exact(attr))
        if len(text) <= _LONGEST_KEPT and "loc(" not in text and not self.printing_location:
            self._spelled[id(attr)] = attr, text
        return text

    def _captured(self, print_: Callable[[Any], None], item: object) -> str:
        stream, self.stream = self.stream, (buffer := io.StringIO())
        print_(item)
        self.stream = stream
        return buffer.getvalue()

    def _blob_name(self, attr: Resource) -> str:
        """Ops from two files may name different weights alike."""
        name = attr.resource_handle.data
        while self.blobs.setdefault(name, attr.blob).data != attr.blob.data:
            name += "_"
        return name

    def _print_new_line(self, indent: int | None = None, print_message: bool = True) -> None:
        spaces = (self._indent if indent is None else indent) * self.indent_num_spaces
        self.stream.write("\n" + " " * spaces)

    def print_op(self, op: Operation) -> None:
        """As xDSL's, but faster, and with each location as an alias."""
        write, name = self.stream.write, op_name(op)
        if op.results:
            write(", ".join(map(self._name, op.results)) + " = ")
        isolated = name in ("func.func", "builtin.module")
        if isolated:
            self.enter_scope()
        if op.name == _GENERIC or self.print_generic_format or was_generic(op):
            self._print_generic(op, name)
        elif is_self_contained(op):
            self._print_by_template(op)
        else:
            self._print_custom(op)
        if isolated:
            self.exit_scope()
        if self.print_debuginfo:
            write(f" loc({self.locations.alias(op.location)})")

    def _print_custom(self, op: Operation) -> None:
        if type(op).print is Operation.print or misprints.needs_generic_form(op):
            self._print_generic(op, op.name)
        elif misprints.is_declaration_with_attributes(op):
            self._print_declaration(op)
        else:
            self.stream.write(op.name)
            op.print(self)

    def _print_by_template(self, op: Operation) -> None:
        """xDSL prints the first op of each form, with a mark for each operand. The others reuse that text."""
        operands = operands_of(op)
        ids = [*map(id, operands)]
        if not all(map(self._names.__contains__, ids)):  # they are named in the order of the text
            return self._print_custom(op)
        names = [*map(self._names.__getitem__, ids)]
        key = form_of(op), *map(ids.index, ids)
        if (template := self._templates.get(key)) is None:
            self._names.update({id_: f"\0{ids.index(id_)}\1" for id_ in ids})
            text = self._captured(self._print_custom, op)
            self._names.update(zip(ids, names))
            if len(text) > _LONGEST_KEPT or not text.count("\0") == text.count("\1") == len(ids):
                return self._print_custom(op) if ids else self.print_string(text)
            template = text.replace("{", "{{").replace("}", "}}").replace("\0", "{").replace("\1", "}")
            self._templates[key] = template
        self.stream.write(template.format(*names))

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
                self._spell(t) + (f" {{{self._entries(e)}}}" if e else "") for t, e in zip(types, entries)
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
        spell, operands = self._spell, operands_of(op)
        text = f"{_quoted(name)}({', '.join(map(self._name, operands))})"
        if successors := successors_of(op):
            text += self._captured(self.print_successors, successors)
        if op.properties and (properties := self._entries(op.properties)):
            text += f" <{{{properties}}}>"
        if op.regions:
            self.stream.write(text)
            self.print_regions(op.regions)
            text = ""
        if len(op.attributes) > ("op_name__" in op.attributes):
            text += f" {{{self._entries(op.attributes)}}}"
        results = ", ".join(map(spell, map(value_type, op.results)))
        if len(op.results) != 1 or results.startswith("("):
            results = f"({results})"
        self.stream.write(f"{text} : ({', '.join(map(spell, map(value_type, operands)))}) -> {results}")

    def _entries(self, entries: Mapping[str, Attribute]) -> str:
        """Without the defaults that xDSL's class has filled in."""
        items = []
        for key, attr in entries.items():
            if key != "op_name__" and not is_default(attr):
                items.append(
                    _key(key) if type(attr) is builtin.UnitAttr else f"{_key(key)} = {self._spell(attr)}"
                )
        return ", ".join(items)


def _exact(attr: Attribute) -> Attribute:
    """A constant that was built with xDSL's own classes, in a form that prints right."""
    stock = type(attr) in (builtin.DenseIntOrFPElementsAttr, builtin.DenseResourceAttr)
    if stock and isinstance(attr, builtin.TypedAttribute) and optional_dtype(attr.get_type()) is not None:
        return from_array(to_array(attr), attr.get_type())
    return attr
