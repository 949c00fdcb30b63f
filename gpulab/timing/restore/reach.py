"""Everything that a callable can reach without being called."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from gpulab.timing.restore.regions import is_array
from gpulab.timing.restore.scopes import CONTAINERS, Alias, Items, Scope, code_of, is_method, scopes_of
from gpulab.trace.origins import is_library, is_library_module

MOST_OBJECTS = 50_000
_MOST_PER_CONTAINER = 10_000
_DEEPEST_IN_LIBRARY = 8
PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes, *np.sctypeDict.values()})


class Keeper(Enum):
    """Whose an object is, which decides how much of it may be put back. A container is its holder's."""

    USER = auto()
    LIBRARY = auto()
    MODULE = auto()
    OPTIMIZER = auto()
    """Also its scheduler and its gradient scaler."""


class Found(NamedTuple):
    thing: Any
    name: str
    keeper: Keeper = Keeper.USER
    depth: int = 0
    """How many of libraries' objects lie between it and the user's."""


class Visit(NamedTuple):
    found: Found
    scopes: list[tuple[Scope, dict[Any, Any]]]
    """Each with what it held."""
    whole: bool
    """Whether all that it holds is visited too."""


def walk(roots: Iterable[Found], seen: dict[int, object]) -> Iterator[Visit]:
    """Each object that is not in `seen` yet, nearest first."""
    queue: deque[Found] = deque()

    def enqueue(found: Found) -> None:
        if id(found.thing) not in seen and len(seen) < MOST_OBJECTS:
            seen[id(found.thing)] = found.thing
            queue.append(found)

    for root in roots:
        enqueue(root)
    while queue:
        found = _with_keeper(queue.popleft())
        try:
            scopes = [(scope, scope.read()) for scope in scopes_of(found.thing)] if _is_open(found) else []
        except Exception:  # Reading an object can run any code of its class.
            scopes = []
        inner = (
            each
            for scope, places in scopes
            for key, value in places.items()
            if type(value) not in PLAIN and not (found.keeper is Keeper.MODULE and "_hooks" in str(key))
            for each in held(found, scope, key, value)
        )
        deque(map(enqueue, islice(inner, _MOST_PER_CONTAINER)), maxlen=0)
        yield Visit(found, scopes, whole=next(inner, None) is None and len(seen) < MOST_OBJECTS)


def held(holder: Found, scope: Scope, key: Any, value: Any) -> Iterator[Found]:
    """The objects in one place."""
    name = holder.name if holder.depth > 1 else scope.label(holder.name, key)
    if isinstance(value, Items):
        for index, item in enumerate(() if PLAIN.issuperset(map(type, value)) else value):
            if type(item) not in PLAIN:
                yield Found(item, name if holder.depth else f"{name}[{index}]", holder.keeper, holder.depth)
    elif not isinstance(value, Alias):
        yield Found(value, name, holder.keeper, holder.depth)


def _is_open(found: Found) -> bool:
    """A library's classes hold none of the user's data, while the user's have methods that use globals."""
    return found.depth <= _DEEPEST_IN_LIBRARY and not (
        isinstance(found.thing, type) and found.keeper is not Keeper.USER
    )


def _with_keeper(found: Found) -> Found:
    thing = found.thing
    if isinstance(thing, (*CONTAINERS, partial)) or is_array(thing) or is_method(thing):
        return found
    if code := code_of(thing):
        module = thing.__globals__.get("__name__")
        users = module == "__main__" or not is_library(code.co_filename, module)
        keeper = Keeper.USER if users else Keeper.LIBRARY
    elif isinstance(thing, type):
        keeper = Keeper.LIBRARY if is_library_module(thing.__module__) else Keeper.USER
    else:
        keeper = _keeper_of(type(thing))
    return found._replace(keeper=keeper, depth=found.depth + 1 if keeper is Keeper.LIBRARY else 0)


def _keeper_of(kind: type) -> Keeper:
    if torch := sys.modules.get("torch"):
        if issubclass(kind, torch.nn.Module):
            return Keeper.MODULE
        if issubclass(kind, (torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler, torch.amp.GradScaler)):
            return Keeper.OPTIMIZER
    return Keeper.LIBRARY if is_library_module(kind.__module__) and "Namespace" not in kind.__name__ else Keeper.USER
