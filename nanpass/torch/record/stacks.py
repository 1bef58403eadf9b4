"""Where in the user's code each call was made, and for a backward op where its forward op was."""

import sys
from bisect import bisect_right
from collections import defaultdict
from threading import get_ident
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch.utils.checkpoint

from nanpass.torch import internals
from nanpass.torch.graphs import SourceLine
from nanpass.torch.operators import leaves

# A function, and the offset of its running instruction.
Frame = tuple[CodeType | SourceLine, int]
# One of autograd's nodes: the thread that made it, and its number. Each thread counts by itself.
Node = tuple[int, int]

_MADE_BY = "nanpass.thread"
_MOST_NODES_OF_AN_OP = 4


class Stack(NamedTuple):
    """As it is captured. Frames are innermost first."""

    frames: list[Frame]
    module: Any
    """The innermost module whose call is running, or None."""
    node: Node | None
    """In a backward pass, the node whose derivative is being computed."""
    line: SourceLine | None = None
    """In a compiled graph, the line that the op was compiled from."""
    scope: str | None = None
    """In a compiled graph, the op's layer."""


class CallSource(NamedTuple):
    """As it is reported."""

    frames: tuple[Frame, ...]
    module: Any
    is_backward: bool

    @property
    def inside_checkpoint(self) -> tuple[Frame, ...]:
        """The frames that an op shares with its recomputation."""
        ends = (at for at, (code, _) in enumerate(self.frames) if _is_checkpoint(code))
        return self.frames[: next(ends, None)]


class Stacks:
    def __init__(self, root_id: int | None) -> None:
        """Frames from the one with this id outwards are left out."""
        self._root_id = root_id
        self._earlier: Stacks | None = None
        self._backward: tuple[int, list[Frame], Any] = -2, [], None
        self._first_node = internals.next_node_number()
        self.thread = get_ident()
        self._forward: defaultdict[int, dict[int, Stack]] = defaultdict(dict)
        self._numbers: dict[int, list[int]] = {}
        self._unlabelled: dict[int, tuple[int, Any]] = {}
        """By thread: the number of its newest node, and the result of its last op."""
        self.modules: dict[int, Any] = {}
        """By id, the modules that were called, but maybe not those between the outermost and innermost."""
        self.outermost: dict[int, Any] = {}

    def following(self, *, in_mid_step: bool) -> "Stacks":
        """For the next recording of the run. A backward pass in that may ask for the lines of this one."""
        stacks = Stacks(self._root_id)
        stacks._earlier, self._earlier = self if in_mid_step else None, None
        return stacks

    def capture(self, own_frames: int = 2) -> Stack:
        """This runs at every op, and so does as little as it can."""
        frames: list[Frame] = []
        root, module_call = self._root_id, internals.MODULE_CALL
        frame: FrameType | None = sys._getframe(own_frames).f_back  # none on autograd's own threads
        innermost = outermost = module = None
        # The ops of a backward pass all have the same frames, unless a hook or a `Function` makes them.
        backward = internals.running_pass() if frame and frame.f_code is internals.RUN_BACKWARD else None
        if backward == self._backward[0]:
            frame, (_, frames, module) = None, self._backward
        while frame is not None and id(frame) != root:
            code = frame.f_code
            if code is module_call:
                innermost, outermost = innermost or frame, frame
            else:
                frames.append((code, frame.f_lasti))
            frame = frame.f_back
        if innermost is not None and outermost is not None:
            module = innermost.f_locals["self"]
            if id(module) not in self.modules:
                top = outermost.f_locals["self"]
                self.modules |= {id(top): top, id(module): module}
                self.outermost[id(top)] = top
        if backward is not None:
            self._backward = backward, frames, module
        thread, node = get_ident(), internals.running_node()
        if self._unlabelled:
            self.label_nodes()
        if node is not None:
            maker = node.metadata.get(_MADE_BY, self.thread) if len(self._forward) > 1 else self.thread
            node = maker, internals.node_number(node)
        stack = tuple.__new__(Stack, (frames, module, node, None, None))
        self._forward[thread].setdefault(internals.next_node_number() - 1, stack)
        return stack

    @property
    def has_graph(self) -> bool:
        """Whether autograd may have made a node since the run began. To be asked on the run's own thread."""
        return internals.next_node_number() != self._first_node or bool(self._forward.keys() - {self.thread})

    def note_result(self, result: Any) -> None:
        """Of an op on another thread, which is where autograd runs an accelerator's backward pass.

        A double backward or a checkpoint makes nodes there. A node does not tell its thread, so it is
        labelled. That has to wait for the next op, since a result gets its node after the mode has seen it.
        """
        self.label_nodes()
        if torch.is_grad_enabled() or len(self._forward[get_ident()]) > 1:
            self._unlabelled[get_ident()] = internals.next_node_number() - 1, result

    def label_nodes(self) -> None:
        """The step's own thread runs only once the others have finished."""
        for thread in [*self._unlabelled] if get_ident() == self.thread else [get_ident()]:
            newest, result = self._unlabelled.pop(thread, (0, None))
            for tensor in filter(torch.is_tensor, leaves(result)):
                for node in filter(None, (tensor.grad_fn, internals.base_of(tensor).grad_fn)):
                    if 0 <= internals.node_number(node) - newest < _MOST_NODES_OF_AN_OP:
                        node.metadata.setdefault(_MADE_BY, thread)

    def source(self, stack: Stack, later: tuple[Node, ...] = ()) -> CallSource:
        """`later` are the nodes that are derivatives of this one."""
        if stack.line is not None:
            source = self.source(stack._replace(line=None), later)
            return source._replace(frames=((stack.line, 0), *source.frames))
        if stack.node is None:
            return CallSource(tuple(stack.frames), stack.module, False)
        ends = (at for at, (code, _) in enumerate(stack.frames) if code is internals.RUN_BACKWARD)
        own = tuple(stack.frames[: next(ends, None)])
        forward = self._forward_of(stack.node)
        if any(_is_checkpoint(code) for code, _ in own):
            return CallSource(tuple(stack.frames), stack.module, False)
        if forward is None or forward.node in (stack.node, *later):
            return CallSource(tuple(stack.frames), stack.module, True)
        source = self.source(forward, (stack.node, *later))
        return CallSource(own + source.frames, source.module, True)

    def _forward_of(self, node: Node) -> Stack | None:
        """The node of an in-place op on a view is made after the op, so that op has an earlier number."""
        thread, number = node
        if self._earlier is not None and thread == self.thread and number < self._first_node:
            return self._earlier._forward_of(node)
        stacks = self._forward[thread]
        if len(numbers := self._numbers.get(thread, [])) != len(stacks):
            numbers = self._numbers[thread] = sorted(stacks)
        if not numbers or number > numbers[-1] or (thread == self.thread and number < self._first_node):
            return None
        position = bisect_right(numbers, number)
        return stacks[numbers[position - 1]] if position else None


def _is_checkpoint(code: CodeType | SourceLine) -> bool:
    return code.co_filename == torch.utils.checkpoint.__file__
