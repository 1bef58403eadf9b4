"""`nanpass-widen`."""

from dataclasses import dataclass
from typing import Literal

from xdsl.dialects import builtin
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from nanpass.ir.attributes import decoded
from nanpass.ir.functions import is_function
from nanpass.ir.ops import op_name, walk
from nanpass.ir.selectors import names_place, names_scope
from nanpass.origins.sites import Site
from nanpass.suggestions import did_you_mean
from nanpass.transforms.base import NanpassPass
from nanpass.transforms.patterns import matches
from nanpass.transforms.warn import Omissions, warn
from nanpass.transforms.widening.call_tree import CallTree
from nanpass.transforms.widening.eligibility import Widths, computes, unit_of
from nanpass.transforms.widening.widening import Widening


@dataclass(frozen=True)
class WidenPass(NanpassPass):
    """Computes the chosen ops in a wider float type, and converts at the edges."""

    name = "nanpass-widen"

    at: tuple[str, ...] = ()
    """Places, layers, op names and `@function`s. By default all ops are chosen."""
    to: Literal["f32", "f64"] = "f32"

    def rewrite(self, module: ModuleOp) -> None:
        functions = {op: f"@{decoded(op, 'sym_name', '')}" for op in walk(module) if is_function(op)}
        tree, wide = CallTree(module), getattr(builtin, self.to)
        ops = [op for op in tree.ops if not isinstance(op, ModuleOp)]
        names = [_Names(op, tree, functions) for op in ops] if self.at else []
        chosen = {f"`at={pattern}`": self._matching(pattern, names) for pattern in self.at}
        for what, group in (chosen or {"the program": ops}).items():
            parts = (part for op in group for part in tree.parts(unit_of(op)))
            if group and not any(computes(part) and Widths(wide).touches(part) for part in parts):
                hint = "; try to=f64" if self.to == "f32" else ""
                warn(self.name, f"{what} has no op that computes in a type narrower than {self.to}{hint}")

        widening = Widening(tree, (op for group in chosen.values() for op in group) if self.at else ops, wide)
        omissions = Omissions(self.name)
        for op, reason in widening.left_out.items():
            omissions.add(op, f"not widened: {reason}")
        for op in widening.unfollowed():
            omissions.add(op, "the values that it hands on keep their narrow type")
        omissions.warn()
        widening.apply()
        tree.merge()

    def _matching(self, pattern: str, names: list["_Names"]) -> list[Operation]:
        found = [each.op for each in names if each.has(pattern)]
        if not found:
            known = {word for each in names for word in each.words()}
            warn(self.name, f"`at={pattern}` matches no op{did_you_mean(pattern, known, quote='`')}")
        return found


class _Names:
    """What a user may call an op. A function goes by its name alone, since its place is its first line."""

    def __init__(self, op: Operation, tree: CallTree, functions: dict[Operation, str]) -> None:
        self.op, site = op, Site(op, tree.calls_around(op))
        self._function = functions.get(tree.original_of(op))
        self._locations = () if self._function else site.locations
        self._scope = None if self._function else site.scope

    def has(self, pattern: str) -> bool:
        if self._function is not None:
            return pattern == self._function
        is_named = matches(op_name(self.op), [pattern])
        return is_named or names_place(pattern, self._locations) or names_scope(pattern, self._scope)

    def words(self) -> list[str]:
        lines = [location.rpartition(":")[0].rpartition("/")[2] for location in self._locations]
        return [self._function or op_name(self.op), *lines, *filter(None, [self._scope])]
