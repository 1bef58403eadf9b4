"""xDSL's lexer, faster and with strings that may hold any text."""

import re

from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Position, Span, Token
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind, StringLiteral

from nanpass.reader.source import unquote

# Possessive: xDSL's own pattern takes exponential time on a string with no end.
_STRING = re.compile(r'"(?:[^"\\\n\v\f]++|\\["nt\\]|\\[0-9A-Fa-f]{2})*+"')
_TOKEN = re.compile(
    r"(?:\s++|//[^\n]*+)*+"
    r"(?:(?P<BARE_IDENT>[A-Za-z_][\w$.]*+)|(?P<PERCENT_IDENT>%(?:[0-9]++|[A-Za-z$._-][\w$.-]*+))"
    r"|(?P<HASH_IDENT>#[A-Za-z_][\w$.-]*+)|(?P<punctuation>[:,()\[\]<>=}]|->))?",
    re.ASCII,
)
_NAMED_KINDS = {kind.name: kind for kind in MLIRTokenKind}
_PUNCTUATION = {kind.value: kind for kind in MLIRTokenKind}


class Lexer(MLIRLexer):
    def lex(self) -> MLIRToken:
        """The commonest tokens take one match."""
        match = _TOKEN.match(self.input.content, self.pos)
        assert match is not None
        self.pos = match.end()
        if (group := match.lastgroup) is None:
            return super().lex()
        kind = _NAMED_KINDS.get(group) or _PUNCTUATION[match[group]]
        return Token(kind, Span(match.start(group), self.pos, self.input))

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
