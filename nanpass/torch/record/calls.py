"""What is written down of one call."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from nanpass.torch.operators import Operator, leaves
from nanpass.torch.record.memory import Kept, View
from nanpass.torch.record.stacks import Stack


class CallKind(Enum):
    COMPUTED = auto()
    """Running the operator again gives its results."""
    KEPT = auto()
    """Random, collective, unknown to ATen, or on tensors that no array stands for. It never runs again."""
    LITERAL = auto()
    EMPTY = auto()
    READOUT = auto()
    """The elements go to Python, as with `.item()`."""
    EXPOSED = auto()
    """NumPy was handed the memory, and may have written to it."""
    COMPILED = auto()
    """A graph that Inductor has compiled. Its ops take its place before a replay."""
    LAUNCH = auto()
    """Of a Triton kernel. Its `arguments` are one list, with an array for each number."""
    SAME = auto()
    """The result has its operand's elements. It joins a graph's ops to the rest of the run."""


@dataclass(slots=True)
class Call:
    kind: CallKind
    operator: Operator | None
    arguments: dict[str, Any]
    """With a `View` for each tensor."""
    stack: Stack | None
    written: Sequence[View] = ()
    fresh: Sequence[tuple[int, View]] = ()
    """Each new tensor, after its position among the leaves of what the operator returned."""
    kept: Sequence[Kept] = ()
    within: str | None = None
    """The operator of which this call spells out a part."""
    region: Any = None
    """Of a compiled graph: its `Region`."""
    launch: Any = None
    """Of a Triton kernel: its `Launch`."""
    words: Mapping[str, str] | None = None
    """What a finding says of a value that is kept for another reason than its operator."""

    @property
    def results(self) -> list[View]:
        results = [*self.written]
        for _, view in self.fresh:
            results.append(view)
        return results

    def reads(self) -> Iterator[View]:
        for name, value in self.arguments.items():
            if self.operator is None or name not in self.operator.unread:
                yield from (leaf for leaf in leaves(value) if type(leaf) is View)
