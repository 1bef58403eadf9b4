"""Reads ops: any in generic form, and those in a custom form that xDSL reads correctly."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.dialects.builtin import LocationAttr, ModuleOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.mlir_lexer import MLIRTokenKind

from nanpass.errors import LimitError, NanpassError
from nanpass.ir.exact import Blob
from nanpass.ir.locations import noted
from nanpass.ir.ops import generic_class
from nanpass.limits import Limits
from nanpass.reader import custom_forms
from nanpass.reader.location_parser import LocationParser
from nanpass.reader.source import Source, UnknownSyntax

_NAME = r"%[\w$.-]++"
_ONE_LINE = re.compile(
    rf'\s*+(?:({_NAME}) = )?("[\w.]++")'
    rf"\(((?:{_NAME}(?:#[0-9]{{1,9}})?(?:, (?=%)|(?=\))))*+)\)"
    r"( [^\r\n]{5,2000}+)(?=[\r\n])",
    re.ASCII,
)
_MODULE = re.compile(r'"?(?:builtin\.)?module\b')
_TRAILING_ALIAS = re.compile(r"(#\w++)\)")
_LOCATION_NEXT = re.compile(r"\s*+(?:loc\b|//)")


class _Form(NamedTuple):
    """What follows the operands of a one-line generic op. Exports repeat few such texts many times."""

    op_class: type[Operation]
    properties: dict[str, Attribute]
    attributes: dict[str, Attribute]
    operand_types: Sequence[Attribute]
    result_types: Sequence[Attribute]


class _Scope(dict[str, tuple[SSAValue, ...]]):
    def copy(self) -> Self:
        """xDSL copies all names at each region, in quadratic time. The parser pops them instead."""
        return self


class ModuleParser(LocationParser):
    def __init__(self, context: Context, source: Source, blobs: dict[str, Blob], limits: Limits) -> None:
        super().__init__(context, source, blobs)
        self.limits = limits
        self.ssa_values = _Scope()
        self.saw_custom_syntax = False
        self._depth = 0
        self._open_ops: list[int] = []
        """Where the name of each op that is being read starts."""
        self._keys: list[str] = []
        """Those of the attribute dictionaries of the op that is being read."""
        self._forms: dict[tuple[str, str], _Form] = {}

    def read(self) -> ModuleOp:
        try:
            ops = self._parse_top_level()
        except ParseError as error:
            raise self.source.error_at(error.span.start, error.msg) from None
        except (NanpassError, MemoryError):
            raise
        except RecursionError:
            raise self.source.error_at(self.pos, "this nests too deeply") from None
        except Exception as error:  # xDSL's op and attribute classes raise anything on odd input
            reason = str(error) if isinstance(error, DiagnosticException | ValueError) else ""
            start = self._open_ops[-1] if self._open_ops else self.pos
            raise self.source.error_at(start, reason or "cannot read this") from None
        return ops[0] if len(ops) == 1 and isinstance(ops[0], ModuleOp) else ModuleOp(ops)

    def _parse_top_level(self) -> list[Operation]:
        ops = []
        self._resume_from(0)
        while (kind := self._current_token.kind) is not MLIRTokenKind.EOF:
            if kind in (MLIRTokenKind.HASH_IDENT, MLIRTokenKind.EXCLAMATION_IDENT):
                self._parse_alias_def()
            else:
                ops.append(self.expect(self.parse_optional_operation, "expected an op"))
        for name in self.forward_ssa_references:
            use = re.search(rf"%{re.escape(name)}(?![\w$.-])", self.text)
            self.raise_error(f"%{name} is used where it is not defined", use.start() if use else 0)
        return ops

    def parse_optional_region(self, arguments: Any = None) -> Region | None:
        if self._current_token.kind is not MLIRTokenKind.L_BRACE:
            return None
        step = not _MODULE.match(self.text, self._open_ops[-1])
        if self._depth + step > self.limits.max_region_depth:
            raise too_deep(self.source, self.pos, self.limits)
        outer_names = len(self.ssa_values)
        self._depth += step
        region = super().parse_optional_region(arguments)
        self._depth -= step
        while len(self.ssa_values) > outer_names:
            self.ssa_values.popitem()
        return region

    def _get_op_by_name(self, name: str) -> type[Operation]:
        start = self._open_ops[-1]
        if self.text[start] == '"' and name != "builtin.module" and not name.startswith("nanpass."):
            if not name:
                self.raise_error("an op needs a name", start)
            return generic_class(name)
        op_class = custom_forms.op_class(self.ctx, name)
        if op_class is None:
            if name.startswith("nanpass."):
                self.raise_error(custom_forms.unknown_nanpass_op(self.ctx, name), start)
            raise self.source.error(*self.source.position(start), f"`{name}`", UnknownSyntax)
        if self.text[start] != '"':
            self.saw_custom_syntax = True
            for dialect in custom_forms.ATTRIBUTE_DIALECTS:
                self.register_dialect(dialect)
        return op_class

    def _parse_op_result_list(self) -> Any:
        results = super()._parse_op_result_list()
        self._open_ops[-1] = self.pos
        return results

    def parse_operation(self) -> Operation:
        self._open_ops.append(self.pos)
        outer_keys, self._keys = self._keys, []
        op = super().parse_operation()
        start, keys, self._keys = self._open_ops.pop(), self._keys, outer_keys
        if self.text[start] != '"':
            if form := custom_forms.misreading(op, keys):
                raise self.source.error(*self.source.position(start), form, UnknownSyntax)
            if op.name == "func.func" and "arg_attrs" not in op.properties:
                self._read_argument_attributes(op, start)
            custom_forms.repair(op)
        elif op.name == ModuleOp.name and "sym_visibility" in op.properties:  # xDSL's class lacks it
            op.attributes["sym_visibility"] = op.properties.pop("sym_visibility")
        op.location = self.placed(op.location, start)
        return op

    def parse_optional_attr_dict(self) -> dict[str, Attribute]:
        attributes = super().parse_optional_attr_dict()
        self._keys += attributes
        return attributes

    def _read_argument_attributes(self, function: Operation, start: int) -> None:
        """Reads the signature again: xDSL drops the attributes of arguments that have no name."""

        def argument() -> builtin.DictionaryAttr:
            if self.parse_optional_argument() is None:
                self.parse_type()
            attributes = self.parse_optional_dictionary_attr_dict()
            self.parse_optional_location()
            return builtin.DictionaryAttr(attributes)

        end = self.pos
        self._resume_from(start)
        self.parse_identifier()
        self.parse_optional_visibility_keyword()
        self.parse_symbol_name()
        dictionaries = self.parse_comma_separated_list(self.Delimiter.PAREN, argument)
        self._resume_from(end)
        if any(dictionary.data for dictionary in dictionaries):
            function.properties["arg_attrs"] = builtin.ArrayAttr(dictionaries)

    def placed(self, location: LocationAttr, offset: int) -> LocationAttr:
        return noted(location, file_place=(self.source.name, *self.source.position(offset)))

    def _parse_block_body(self, block: Block) -> None:
        while True:
            offset = start = self.pos
            while (line := _ONE_LINE.match(self.text, offset)) and (op := self._repeat_form(line)):
                block.add_op(op)
                offset = line.end()
            if offset != start:
                self._resume_from(offset)
            op = self.parse_optional_operation()
            if op is None:
                return
            block.add_op(op)
            if line and not op.regions and not op.successors:
                self._learn_form(line, op)

    def _learn_form(self, line: re.Match[str], op: Operation) -> None:
        rest = _split_location(line[4])[0]
        ends_with_line = self.text[line.end() : self.pos].isspace()
        if ends_with_line and len(op.results) <= 1 and "loc(" not in rest and "//" not in rest:
            attributes = dict(op.properties), dict(op.attributes)
            self._forms[line[2], rest] = _Form(type(op), *attributes, op.operand_types, op.result_types)

    def _repeat_form(self, line: re.Match[str]) -> Operation | None:
        """The op on this line, if one like it was read before. The full parser gets anything odd."""
        result, name, operand_names, rest = line.groups()
        rest, alias = _split_location(rest)
        form = self._forms.get((name, rest))
        if form is None or (result is None) == bool(form.result_types):
            return None
        if alias is None and _LOCATION_NEXT.match(self.text, line.end()):
            return None
        if result and (result[1:] in self.ssa_values or result[1:] in self.forward_ssa_references):
            return None
        names = operand_names.split(", ") if operand_names else ()
        if len(names) != len(form.operand_types):
            return None
        operands = []
        for operand_name, type_ in zip(names, form.operand_types):
            base, _, index = operand_name[1:].partition("#")
            values = self.ssa_values.get(base, ())[int(index or 0) :]
            if not values or (values[0].type is not type_ and values[0].type != type_):
                return None
            operands.append(values[0])
        location = self.location_alias(alias, line.end() - len(alias) - 1) if alias else builtin.UNKNOWN_LOC
        op = form.op_class.create(
            operands=operands,
            result_types=form.result_types,
            properties=form.properties,
            attributes=form.attributes,
            location=self.placed(location, line.start(2)),
        )
        if result:
            self.ssa_values[result[1:]] = (op.results[0],)
            if not result[1].isdigit():
                op.results[0].name_hint = result[1:]
        return op


def too_deep(source: Source, offset: int, limits: Limits) -> LimitError:
    line, column = source.position(offset)
    return limits.exceeded("max_region_depth", f"{source.name}:{line}:{column}: regions nest too deeply")


def _split_location(rest: str) -> tuple[str, str | None]:
    before, _, after = rest.rpartition(" loc(")
    alias = _TRAILING_ALIAS.fullmatch(after)
    return (before, alias[1]) if alias and before else (rest, None)
