"""Warnings that point at the user's line, however deep in nanpass they arise."""

import sys
import warnings
from itertools import takewhile
from traceback import walk_stack


def warn_user(message: str, category: type[Warning] = UserWarning) -> None:
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
    own = sum(1 for _ in takewhile(lambda name: name.startswith("nanpass."), modules))
    warnings.warn(message, category, stacklevel=own + 1)
