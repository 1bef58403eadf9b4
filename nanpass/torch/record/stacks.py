"""Where in the user's code each call was made, and for a backward op where its forward op was."""

import sys
from bisect import bisect_right
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch.utils.checkpoint

from nanpass.torch import internals

# A function, and the offset of its running instruction.
Frame = tuple[CodeType, int]


class Stack(NamedTuple):
    """As it is captured. Frames are innermost first."""

    frames: list[Frame]
    module: Any
    """The innermost module whose call is running, or None."""
    node: int | None
    """In a backward pass, the number of the autograd node."""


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
    def __init__(self, root: FrameType) -> None:
        """Frames from `root` outwards are left out."""
        self._root_id = id(root)
        self._first_node = internals.next_node_number()
        self._forward: dict[int, Stack] = {}
        self._numbers: list[int] = []
        self.modules: dict[int, Any] = {}
        """By id, the modules that were called, but maybe not those between the outermost and innermost."""

    def capture(self) -> Stack:
        """This runs at every op, and so does as little as it can."""
        frames, root, module_call = [], self._root_id, internals.MODULE_CALL
        frame: FrameType | None = sys._getframe(2)
        innermost = outermost = module = None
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
        node = internals.running_node()
        stack = Stack(frames, module, None if node is None else internals.node_number(node))
        self._forward.setdefault(internals.next_node_number() - 1, stack)
        return stack

    def source(self, stack: Stack) -> CallSource:
        if stack.node is None:
            return CallSource(tuple(stack.frames), stack.module, False)
        ends = (at for at, (code, _) in enumerate(stack.frames) if code is internals.RUN_BACKWARD)
        own = tuple(stack.frames[: next(ends, None)])
        forward = self._forward_of(stack.node)
        if any(_is_checkpoint(code) for code, _ in own):
            return CallSource(tuple(stack.frames), stack.module, False)
        if forward is None or (forward.node is not None and forward.node >= stack.node):
            return CallSource(tuple(stack.frames), stack.module, True)
        source = self.source(forward)
        return CallSource(own + source.frames, source.module, True)

    def _forward_of(self, node: int) -> Stack | None:
        """The node of an in-place op on a view is made after the op, so that op has an earlier number."""
        if len(self._numbers) != len(self._forward):
            self._numbers = sorted(self._forward)
        if not self._numbers or not self._first_node <= node <= self._numbers[-1]:
            return None
        position = bisect_right(self._numbers, node)
        return self._forward[self._numbers[position - 1]] if position else None


def _is_checkpoint(code: CodeType) -> bool:
    return code.co_filename == torch.utils.checkpoint.__file__
