"""Reads attributes and types where xDSL's parser would fail or change them."""

import math
import re
from collections.abc import Callable
from typing import Any, TypeVar

from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.ir import Attribute, TypeAttribute
from xdsl.ir.affine import AffineMap, AffineSet
from xdsl.parser import Parser
from xdsl.utils.lexer import Input
from xdsl.utils.mlir_lexer import MLIRTokenKind

from nanpass.ir.constants import from_array
from nanpass.ir.exact import Blob, Dense, FloatArray, Resource, Verbatim, VerbatimType
from nanpass.ir.types import optional_dtype, shape_of
from nanpass.reader import literals
from nanpass.reader.affine_parser import LiteralAffineParser
from nanpass.reader.lexer import Lexer
from nanpass.reader.source import STRING, Source, closing

_Result = TypeVar("_Result")
_SIMPLE_TYPE = re.compile(r"(?:tensor|vector|memref)<[\w?]++>|(?:[su]?i[0-9]++|b?f[0-9]\w*+|index)(?![\w$.])")
_SIMPLE_ATTRIBUTE = re.compile(
    r"array<[^<>\n]*+>|#(?:\w++\.[\w.]++|\w++)<(?:[^<>\n\"#!/-]++|->?)*+>(?!\s*[:=])"
    r"|-?[0-9]++ : i[0-9]++(?![\w$.])"
)
_TYPED_NUMBER = re.compile(rf"({literals.NUMBER})\s*:\s*(?=b?f[0-9]|tf32)")
_DENSE_BODY = re.compile(r'<\s*("[^"\n]*+"|[^"<>]*+)\s*>')
_ALIAS_USE = re.compile(STRING + r"|([#!][A-Za-z_][\w$-]*+)(?![.<])")
_DISTINCT = re.compile(r"distinct\s*\[\s*[0-9]+\s*\]\s*(?=<)")


class AttributeParser(Parser):
    def __init__(self, context: Context, source: Source, blobs: dict[str, Blob]) -> None:
        super().__init__(context, "")
        self.source, self.text, self.blobs = source, source.text, blobs
        self._parser_state.lexer = Lexer(Input(source.text, source.name))  # it starts at `_resume_from(0)`
        self.registered_dialects = {"nanpass"}
        """Whose attributes get xDSL's classes. Those of other dialects stay text."""
        self._by_text: dict[str, Any] = {}

    def _once(self, pattern: re.Pattern[str], parse: Callable[[], _Result]) -> _Result:
        """Parses each distinct text that matches only once."""
        match = pattern.match(self.text, self.pos)
        if match is None:
            return parse()
        known: _Result | None = self._by_text.get(match[0])
        if known is None:
            known = self._by_text[match[0]] = parse()
        else:
            self._resume_from(match.end())
        return known

    def register_dialect(self, name: str) -> None:
        if name not in self.registered_dialects:
            self.registered_dialects.add(name)
            self._by_text = {text: attr for text, attr in self._by_text.items() if text[0] != "#"}

    def parse_optional_type(self) -> TypeAttribute | None:
        return self._once(_SIMPLE_TYPE, super().parse_optional_type)

    def _parse_optional_integer_or_float_type(self) -> TypeAttribute | None:
        start = self.pos
        type_ = super()._parse_optional_integer_or_float_type()
        if isinstance(type_, builtin.IntegerType) and type_.width.data >= 1 << 24:
            self.raise_error("an integer type has at most 16777215 bits", start)
        return type_

    def parse_optional_attribute(self) -> Attribute | None:
        return self._once(_SIMPLE_ATTRIBUTE, self._parse_optional_attribute)

    def _parse_optional_attribute(self) -> Attribute | None:
        start = self.pos
        if self._current_token.kind is MLIRTokenKind.BARE_IDENT:
            word = self._current_token.text
            if word == "dense":
                self._consume_token()
                return self.parse_dense_int_or_fp_elements_attr(None)
            if word == "sparse":
                self._consume_token()
                self._skip_brackets(self.pos)
                return self._with_type("builtin.sparse", self.text[start : self.pos].rstrip())
            if match := _DISTINCT.match(self.text, start):
                return Verbatim.of(
                    "builtin.distinct", self._expanded(start, self._skip_brackets(match.end()))
                )
        return super().parse_optional_attribute()

    def parse_affine_map(self) -> AffineMap:
        return LiteralAffineParser(self._parser_state).parse_affine_map()

    def parse_affine_set(self) -> AffineSet:
        return LiteralAffineParser(self._parser_state).parse_affine_set()

    def _skip_brackets(self, opening: int) -> int:
        end = closing(self.text, opening) if self.text.startswith("<", opening) else None
        if end is None:
            self.raise_error("expected `<`, and a `>` that closes it", opening)
        self._resume_from(end)
        return end

    def _expanded(self, start: int, end: int) -> str:
        """The text with each alias spelled out, since the definitions are not printed again."""
        aliases = self.attribute_aliases
        return _ALIAS_USE.sub(lambda m: str(aliases[m[1]]) if m[1] in aliases else m[0], self.text[start:end])

    def _with_type(self, name: str, text: str) -> Attribute:
        return Verbatim.of(name, f"{text} : {self._parse_attribute_type()}")

    def _parse_extended_type_or_attribute(self, attr_or_dialect_name: str, is_type: bool) -> Any:
        name, sigil = attr_or_dialect_name, "!" if is_type else "#"
        has_body = self._current_token.kind is MLIRTokenKind.LESS
        if (not has_body and "." not in name) or name.partition(".")[0] in self.registered_dialects:
            return super()._parse_extended_type_or_attribute(name, is_type)  # type: ignore[call-overload]
        body = self._expanded(self.pos, self._skip_brackets(self.pos)) if has_body else ""
        text = sigil + name + body
        if "." not in name and (word := re.match(r"<\s*(\w+)", body)):
            name += "." + word[1]
        if is_type:
            return VerbatimType.of(name, text)
        if self._current_token.kind is MLIRTokenKind.COLON and has_body:
            return self._with_type(name, text)
        return Verbatim.of(name, text)

    def _checked(self, start: int, read: Callable[..., _Result], *arguments: Any) -> _Result:
        try:
            return read(*arguments)
        except ValueError as error:
            self.raise_error(str(error), start)

    def parse_optional_builtin_int_or_float_attr(self) -> Any:
        start = self.pos
        match = _TYPED_NUMBER.match(self.text, start)
        if match is None:
            return super().parse_optional_builtin_int_or_float_attr()
        self._resume_from(match.end())
        type_ = self.parse_type()
        if (dtype := optional_dtype(type_)) is None:
            return Verbatim.of("builtin.float", f"{match[1]} : {type_}")
        return from_array(self._checked(start, literals.elements, [match[1]], dtype), type_)

    def parse_dense_int_or_fp_elements_attr(self, type: Any) -> Any:
        start = self.pos
        if match := _DENSE_BODY.match(self.text, start):
            self._resume_from(end := match.end())
        else:
            end = self._skip_brackets(start)
        type_ = self._parse_attribute_type() if type is None else type
        if not isinstance(type_, builtin.ShapedType) or min(shape_of(type_), default=0) < 0:
            self.raise_error("a dense constant needs a type with a static shape", start)
        if (dtype := optional_dtype(type_)) is None:
            return Verbatim.of("builtin.dense", f"dense{self.text[start:end]} : {type_}")
        body = match[1] if match else self.text[start:end]
        return Dense.of(type_, self._checked(start, literals.dense_bytes, body, shape_of(type_), dtype))

    def _parse_builtin_dense_resource_attr(self) -> Any:
        start = self.pos
        with self.in_angle_brackets():
            name = self.expect(self.parse_optional_identifier_or_str_literal, "expected a resource name")
        type_ = self._parse_attribute_type()
        if not isinstance(type_, builtin.ShapedType):
            self.raise_error("a dense resource needs a shaped type", start)
        blob = self.blobs.setdefault(name, Blob())
        if blob.inline and blob.data is not None:
            if (dtype := optional_dtype(type_)) is None:
                return Verbatim.of("builtin.dense", f'dense<"0x{blob.data.hex().upper()}"> : {type_}')
            count = math.prod(shape_of(type_))
            return Dense.of(type_, self._checked(start, literals.raw_bytes, blob.data, count, dtype))
        if blob.data is not None and (dtype := optional_dtype(type_)) is not None:
            size = math.prod(shape_of(type_)) * dtype.itemsize
            if len(blob.data) != size:
                self.raise_error(
                    f"`{name}` holds {len(blob.data):,} bytes, but {type_} takes {size:,}", start
                )
        return Resource.of(name, type_, blob)

    def _parse_builtin_densearray_attr(self) -> Any:
        start = self.pos
        match = re.compile(r"<\s*(b?f[0-9]\w*)\s*:([^<>]*)>").match(self.text, start)
        type_ = self._builtin_float_types.get(match[1]) if match else None
        if match is None or type_ is None or (dtype := optional_dtype(type_)) is None:
            return super()._parse_builtin_densearray_attr()
        data = self._checked(start, literals.dense_bytes, f"[{match[2]}]", [match[2].count(",") + 1], dtype)
        self._resume_from(match.end())
        return FloatArray.new((type_, builtin.BytesAttr(data)))
