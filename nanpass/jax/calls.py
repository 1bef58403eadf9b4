"""The arguments of one call of a checked function."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax

from nanpass.jax.statics import Statics


@dataclass(slots=True)
class StepCall:
    kind: Hashable
    """Calls of one kind run one program."""
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    arrays: tuple[Any, ...]
    """The arguments that are not static."""
    keyword_arrays: Mapping[str, Any]
    leaves: Sequence[Any]
    """Of those two."""
    tree: Any
    statics: Statics
    is_plain: bool = True
    """No value is held, and no object may change."""

    def with_leaves(self, leaves: Sequence[Any]) -> "StepCall":
        """In new containers. The caller's own may have changed since the call was made."""
        arrays, keyword_arrays = jax.tree.unflatten(self.tree, leaves)
        values = [*arrays, *(keyword_arrays[name] for name in sorted(keyword_arrays))]
        args, kwargs = self.statics.with_dynamic(self.args, self.kwargs, values)
        return replace(
            self, args=args, kwargs=kwargs, arrays=arrays, keyword_arrays=keyword_arrays, leaves=leaves
        )

    def without_arrays(self) -> "StepCall":
        """It keeps none alive, and is only good for `with_leaves`."""
        count = len(self.arrays) + len(self.keyword_arrays)
        args, kwargs = self.statics.with_dynamic(self.args, self.kwargs, [None] * count)
        return StepCall(self.kind, args, kwargs, (), {}, (), self.tree, self.statics, self.is_plain)
