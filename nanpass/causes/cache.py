"""The computed array and the shadow of any node. Only some are held, and the others are computed again."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence

from nanpass.causes import shadows
from nanpass.causes.nodes import OverBudget, TapeNode
from nanpass.interpreter.primitives import Primitive
from nanpass.scalars.blocks import compact
from nanpass.scalars.elements import Array

# A node, and whether its shadow is meant.
_Key = tuple[TapeNode, bool]

# Work is counted in elements. A call of a kernel costs as much as so many.
_CALL = 4096
_WORK_FOR_EACH, _WORK_ANYWAY = 8, 1 << 29
_BYTES_AN_ENTRY = 512


class Cache:
    def __init__(self, compute: Callable[[Primitive, Sequence[Array]], Sequence[Array]], room: int) -> None:
        self._compute = compute
        self.room = room
        """The bytes that may be held."""
        self._work_left = _WORK_ANYWAY
        # Least recently used first. The second has what mixes elements, which costs more to compute again.
        self._held: tuple[OrderedDict[_Key, tuple[Array, int]], ...] = (OrderedDict(), OrderedDict())
        self._bytes = [0, 0]

    def add(self, node: TapeNode, computed: Array) -> None:
        """The run has computed the node, which also adds to the work that the search may do."""
        self._work_left += _WORK_FOR_EACH * (computed.size + _CALL)
        if node.computed is None:
            self._hold((node, False), computed)

    def spend(self, elements: int) -> None:
        self._work_left -= elements + _CALL
        if self._work_left < 0:
            raise OverBudget(f"the search would take over {_WORK_FOR_EACH} times the work of the run")

    def computed(self, node: TapeNode) -> Array:
        return self._get((node, False))

    def shadow(self, node: TapeNode) -> Array:
        return self._get((node, node.has_shadow))

    def drop(self, node: TapeNode) -> None:
        tier = node.role.mixes_elements
        for key in ((node, False), (node, True)):
            self._bytes[tier] -= self._held[tier].pop(key, (None, 0))[1]

    def hand_over(self, node: TapeNode) -> None:
        """Gives the node its arrays to keep, so that it needs its operands no more."""
        node.computed = self._directly((node, False))
        node.shadow = self._directly((node, True)) if node.has_shadow else None
        self.drop(node)

    def _directly(self, key: _Key) -> Array:
        found = self._find(key)
        return self._evaluate(key, list(map(self._get, _needs(key)))) if found is None else found

    def _find(self, key: _Key) -> Array | None:
        node, is_shadow = key
        if (array := node.shadow if is_shadow else node.computed) is not None:
            return array
        held = self._held[node.role.mixes_elements]
        if key not in held:
            return None
        held.move_to_end(key)
        return held[key][0]

    def _hold(self, key: _Key, array: Array) -> None:
        tier, size = key[0].role.mixes_elements, compact(array).nbytes + _BYTES_AN_ENTRY
        self._held[tier][key] = array, size
        self._bytes[tier] += size
        while sum(self._bytes) > self.room:
            tier = 3 * self._bytes[0] < self.room
            self._bytes[tier] -= self._held[tier].popitem(last=False)[1][1]

    def _get(self, wanted: _Key) -> Array:
        """Computes what is missing in the order of the run, and lets go of each array after its last use."""
        if (found := self._find(wanted)) is not None:
            return found
        ready: dict[_Key, Array] = {}
        missing: dict[_Key, list[_Key]] = {}
        pending = [wanted]
        while pending:
            if (key := pending.pop()) in ready or key in missing:
                continue
            if (found := self._find(key)) is not None:
                ready[key] = found
            else:
                missing[key] = _needs(key)
                pending += missing[key]
        uses = Counter(need for needs in missing.values() for need in needs)
        order = sorted(missing, key=lambda key: (key[0].number, key[1]))
        to_come = sum(map(_most_bytes, order))
        for key in order:
            ready[key] = self._evaluate(key, [ready[need] for need in missing[key]])
            # A walk goes on with the last ones. To hold all would push out what it has just used.
            to_come -= _most_bytes(key)
            if (3 * to_come < self.room or key[0].role.mixes_elements) and self._find(key) is None:
                self._hold(key, ready[key])
            for need in missing[key]:
                uses[need] -= 1
                if not uses[need]:
                    del ready[need]
        return ready[wanted]

    def _evaluate(self, key: _Key, operands: Sequence[Array]) -> Array:
        node, is_shadow = key
        assert node.primitive is not None
        self.spend(node.size)
        if not is_shadow:
            return self._compute(node.primitive, operands)[node.result]
        shadow = shadows.compute_shadow(node, operands)
        return (
            shadows.as_type(self.computed(node), shadows.shadow_type(node.dtype))
            if shadow is None
            else shadow
        )


def _needs(key: _Key) -> list[_Key]:
    node, is_shadow = key
    return shadows.needs(node) if is_shadow else [(each, False) for each in node.operands]


def _most_bytes(key: _Key) -> int:
    node, is_shadow = key
    return node.size * (shadows.shadow_type(node.dtype) if is_shadow else node.dtype).itemsize
