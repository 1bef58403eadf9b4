"""Gives each distinct location an alias, as MLIR does: `#loc3 = loc("net.py":6:0)`."""

from collections.abc import Callable

from xdsl.dialects import builtin
from xdsl.ir import Attribute

from nanpass.ir.exact import FileRangeLoc


class LocationAliases:
    def __init__(self, spell: Callable[[Attribute], str]) -> None:
        self._spell = spell
        self._by_text: dict[str, str] = {}
        self._by_id: dict[int, tuple[Attribute, str]] = {}
        """Holding the location keeps its id unique."""

    def definitions(self) -> str:
        return "".join([f"{alias} = loc({text})\n" for text, alias in self._by_text.items()])

    def alias(self, location: Attribute) -> str:
        """Names the parts first, with no recursion: a call stack can be deep."""
        known = self._by_id
        pending = [] if id(location) in known else [location]
        while pending:
            parts = _parts(pending[-1])
            if unnamed := parts and [part for part in parts if id(part) not in known]:
                pending += unnamed
            else:
                current = pending.pop()
                text = self._text(current, [known[id(part)][1] for part in parts])
                known[id(current)] = (
                    current,
                    self._by_text.setdefault(text, f"#loc{len(self._by_text) or ''}"),
                )
        return known[id(location)][1]

    def _text(self, location: Attribute, parts: list[str]) -> str:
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
        case builtin.FileLineColLoc():
            return ()
        case builtin.NameLoc() if not isinstance(location.location, builtin.NoneAttr):
            return (location.location,)
        case builtin.CallSiteLoc():
            return location.callee, location.caller
        case builtin.FusedLoc() if isinstance(location.locations, builtin.ArrayAttr):
            return location.locations.data
    return ()
