"""Places that hold another object after a call, and which of them may be put back."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, is_dataclass
from itertools import islice
from operator import is_
from typing import Any

from gpulab.timing.restore.reach import PLAIN, Found, Owner, held, owner_of, walk
from gpulab.timing.restore.regions import is_array, is_jax_array, is_tracer, layout_of
from gpulab.timing.restore.scopes import MISSING, Alias, Items, Scope, code_of

_DATA_ITEMS = 32  # A list this long, that keeps its length, is data. A shorter one may be a counter.
_NEAR = 1000
_MOST_LEAVES = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class Rebinding:
    holder: Found
    scope: Scope
    key: Any
    old: Any
    new: Any

    @property
    def name(self) -> str:
        inside = self.holder.depth > 1 or is_array(self.holder.thing)
        return self.holder.name if inside else self.scope.label(self.holder.name, self.key)

    @property
    def replaces_data(self) -> bool:
        """Whether arrays gave way to others like them, as in `x = x + 1`, or a long list was rearranged."""
        if isinstance(self.old, Items) and len(self.old) == len(self.new) >= _DATA_ITEMS:
            return True
        old = _layouts(self.old)
        return any(old) and old == _layouts(self.new)

    @property
    def restorable(self) -> bool:
        """Anything in a module or an optimizer, and arrays elsewhere. Counters and logs go on, as do their stalls."""
        if self.scope.write is not None and _holds_tracers(self.new):
            return True
        # JAX deletes the arrays that are donated to a function.
        donated = any(
            is_jax_array(leaf) and leaf.is_deleted() for value in (self.old, self.new) for leaf in leaves(value)
        )
        is_queue = isinstance(self.holder.thing, deque)  # Another thread may be filling it.
        if self.scope.write is None or self.key == "_version" or donated or is_queue:
            return False
        if self.holder.owned_by in (Owner.MODULE, Owner.OPTIMIZER) or is_array(self.holder.thing) or self.replaces_data:
            return True
        # An output, or a cache that grows.
        added = isinstance(self.holder.thing, dict) and self.old is MISSING
        added |= isinstance(self.old, Items) and len(self.old) != len(self.new)
        return self.holder.owned_by is Owner.USER and not added and is_data(self.new)

    @property
    def is_counter(self) -> bool:
        """Whether it is an object's plain attribute, such as a position in its buffer."""
        own = self.holder.owner == id(self.holder.thing) and not code_of(self.holder.thing)
        return own and self.scope.write is not None and {type(self.old), type(self.new)} <= PLAIN

    @property
    def loses_data(self) -> bool:
        """Whether an array that was here is gone, or a container has shrunk."""
        if self.holder.depth > 1:
            return False
        old, new = (
            {id(visit.found.thing): visit for visit in walk(held(self.holder, self.scope, self.key, value), {}, _NEAR)}
            for value in (self.old, self.new)
        )
        if any(is_array(old[gone].found.thing) for gone in old.keys() - new.keys()) or self.key == "_version":
            return True
        shrunk = self.new is MISSING or (isinstance(self.old, Items) and len(self.new) < len(self.old))
        return shrunk and self.holder.owned_by is Owner.USER

    def assign(self, value: Any) -> None:
        assert self.scope.write is not None
        self.scope.write(self.key, value.tensor if isinstance(value, Alias) else value)


def rebindings(holder: Found, scope: Scope, old: dict[Any, Any], new: dict[Any, Any]) -> Iterator[Rebinding]:
    if old.keys() == new.keys() and all(map(is_, old.values(), new.values())):
        return
    for key in old | new:
        before, after = old.get(key, MISSING), new.get(key, MISSING)
        if not _same(before, after) and (key not in scope.outputs or _holds_tracers(after)):
            yield Rebinding(holder, scope, key, before, after)


def is_data(value: Any) -> bool:
    return any(map(is_array, leaves(value)))


def _holds_tracers(value: Any) -> bool:
    return "jax" in sys.modules and any(map(is_tracer, leaves(value)))


def leaves(value: Any) -> Iterator[Any]:
    """What a nest of containers and of the user's own objects holds, as JAX's parameters are."""
    queue, opened = [value], set()
    for each in islice(queue, _MOST_LEAVES):
        if (inner := _inside(each)) is None:
            yield each
        elif id(each) not in opened:
            opened.add(id(each))
            queue += islice(inner, max(_MOST_LEAVES - len(queue), 0))


def _inside(thing: Any) -> Iterable[Any] | None:
    kind = type(thing)
    if kind in PLAIN or thing is MISSING or is_array(thing):
        return None
    if issubclass(kind, dict | list | tuple):
        return thing.values() if isinstance(thing, dict) else thing
    if is_dataclass(kind):
        return [getattr(thing, field.name, None) for field in fields(thing)]
    return list(vars(thing).values()) if kind.__dictoffset__ and owner_of(kind) is Owner.USER else None


def _layouts(value: Any) -> list[Any]:
    return [layout_of(leaf) if is_array(leaf) else None for leaf in leaves(value)]


def _same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, Items):
        return len(a) == len(b) and (all(map(is_, a, b)) or all(map(_same, a, b)))
    return a.view() == b.view() if isinstance(a, Alias) else type(a) in PLAIN and bool(a == b)
