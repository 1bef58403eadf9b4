"""xDSL's lexer, with strings that may hold any text."""

import re

from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Position, Span, Token
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind, StringLiteral

from nanpass.reader.source import unquote

# Possessive: xDSL's own pattern takes exponential time on a string with no end.
_STRING = re.compile(r'"(?:[^"\\\n\v\f]++|\\["nt\\]|\\[0-9A-Fa-f]{2})*+"')
_SPACE = re.compile(r"(?:\s++|//[^\n]*+)*+", re.ASCII)


class Lexer(MLIRLexer):
    def _consume_whitespace(self) -> None:
        self._consume_regex(_SPACE)

    def _lex_string_literal(self, start_pos: Position) -> MLIRToken:
        match = _STRING.match(self.input.content, start_pos)
        if match is None:
            reason = "this string has no closing quote, or an unknown escape"
            raise ParseError(Span(start_pos, start_pos + 1, self.input), reason)
        self.pos = match.end()
        kind = MLIRTokenKind.STRING_LIT
        if "\\" in match[0] or not match[0].isascii():
            try:
                unquote(match[0]).decode()
            except UnicodeDecodeError:
                kind = MLIRTokenKind.BYTES_LIT
        return Token(kind, _Literal(start_pos, self.pos, self.input))


class _Literal(StringLiteral):
    @property
    def bytes_contents(self) -> bytes:
        return unquote(self.text)
