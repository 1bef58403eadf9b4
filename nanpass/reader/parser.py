"""Reads ops: any in generic form, and those in a custom form that xDSL reads correctly."""

import re
from collections.abc import Sequence
from typing import Any, Self

from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.mlir_lexer import MLIRTokenKind

from nanpass.errors import LimitError, NanpassError
from nanpass.ir.exact import Blob
from nanpass.ir.ops import generic_class, name_value
from nanpass.limits import Limits
from nanpass.reader import custom_forms
from nanpass.reader.location_parser import LocationParser
from nanpass.reader.repeated_lines import RepeatedLines
from nanpass.reader.source import Source, UnknownSyntax

_MODULE = re.compile(r'"?(?:builtin\.)?module\b')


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
        self._repeated = RepeatedLines(self)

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

    def _register_ssa_definition(self, name: str, values: Sequence[SSAValue], span: Any) -> None:
        super()._register_ssa_definition(name, values, span)
        for value in values:
            name_value(value, name)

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

    def _parse_block_body(self, block: Block) -> None:
        while True:
            offset, line = self._repeated.read(block, start := self.pos)
            if offset != start:
                self._resume_from(offset)
            op = self.parse_optional_operation()
            if op is None:
                return
            block.add_op(op)
            if line is not None:
                self._repeated.learn(line, op)


def too_deep(source: Source, offset: int, limits: Limits) -> LimitError:
    line, column = source.position(offset)
    return limits.exceeded("max_region_depth", f"{source.name}:{line}:{column}: regions nest too deeply")
