"""The places in which an object keeps other objects: attributes, items, globals, closure cells and gradients."""

import dis
import gc
import sys
from collections import UserDict, UserList, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from itertools import islice
from types import CodeType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from gpulab.timing.restore.regions import is_array, is_plain_tensor, is_tensor
from gpulab.trace.origins import is_core, is_library_module

MISSING: Any = type("Missing", (), {})()
"""What a place holds before it is made, and after it is deleted."""
MOST_ITEMS = 10_000_000
CONTAINERS = (dict, list, tuple, set, frozenset, deque)


class Items(tuple[Any, ...]):
    """All that a list or the like holds. Its items move about, so they count as one place."""


class Scope(NamedTuple):
    """Named places. `write` is None where they cannot be assigned to."""

    read: Callable[[], dict[Any, Any]]
    write: Callable[[Any, Any], None] | None
    label: Callable[[str, Any], str]
    """A place's name as source text, from its object's name and its key."""
    outputs: frozenset[str] = frozenset()
    """The places that a function assigns before it reads them. What they held makes no difference to it."""


def scopes_of(thing: Any) -> Iterator[Scope]:
    if is_tensor(thing):
        yield Scope(partial(_tensor_places, thing), partial(_set, thing), _attribute)
        if thing.grad_fn:
            yield _fixed(dict(enumerate(_graph_leaves(thing))), _same)
    elif is_array(thing):
        return
    elif isinstance(thing, dict):
        yield Scope(lambda: dict(islice(dict.items(thing), MOST_ITEMS)), partial(_assign, thing), _item)
    elif isinstance(thing, CONTAINERS):
        write = partial(_refill, thing) if isinstance(thing, list | deque) else None
        yield Scope(lambda: {"": Items(islice(thing, MOST_ITEMS))}, write, _same)
    elif (pandas := sys.modules.get("pandas")) and isinstance(thing, pandas.DataFrame | pandas.Series):
        yield Scope(lambda: {"": Items(block.values for block in thing._mgr.blocks)}, None, _same)
    elif isinstance(thing, partial):
        yield _fixed({"func": thing.func, "args": thing.args, "keywords": thing.keywords}, _attribute)
    elif wrapped := wrapped_by(thing):
        yield _fixed({"": wrapped}, _same)
    elif is_method(thing):
        yield _fixed(
            {type(thing.__self__).__name__: thing.__self__, "function": getattr(thing, "__func__", None)}, _bare
        )
    elif (code := code_of(thing)) and not str(thing.__globals__.get("__name__")).startswith("gpulab."):
        yield from _function_scopes(thing, code)
    elif not isinstance(thing, ModuleType) and _has_state(thing if isinstance(thing, type) else type(thing)):
        yield from _object_scopes(thing)


def wrapped_by(thing: Any) -> object:
    """The function inside a property, a static or class method, or a cached function."""
    inner = {property: "fget", cached_property: "func", staticmethod: "__func__", classmethod: "__func__"}
    name = "__wrapped__" if hasattr(type(thing), "cache_clear") else inner.get(type(thing))
    return name and getattr(thing, name, None)


def is_method(thing: object) -> bool:
    """Also a built-in one, such as `keys.sort`."""
    return hasattr(type(thing), "__self__")


def code_of(thing: object) -> CodeType | None:
    """A function's code. The magics' snippets have one too."""
    code = getattr(thing, "__code__", None) if hasattr(type(thing), "__globals__") else None
    return code if isinstance(code, CodeType) else None


def _function_scopes(function: Any, code: CodeType) -> Iterator[Scope]:
    outputs = frozenset() if is_core(function.__globals__.get("__name__")) else _assigned_first(code)
    cells = dict(zip(code.co_freevars, getattr(function, "__closure__", None) or (), strict=True))
    yield Scope(
        partial(_cell_places, cells), lambda name, value: _set(cells[name], "cell_contents", value), _bare, outputs
    )
    defaults = getattr(function, "__defaults__", None) or ()
    named = dict(zip(reversed(code.co_varnames[: code.co_argcount]), reversed(defaults), strict=False))
    named |= getattr(function, "__kwdefaults__", None) or {}
    yield _fixed(named | {"function": getattr(function, "__wrapped__", None)}, _bare)
    if is_core(function.__globals__.get("__name__")):
        return
    # Attributes and globals share one list of names, so `config.weights` is found in the module `config`.
    names, spaces = set(_names(code)), [function.__globals__]
    for space in spaces:
        yield Scope(partial(_named_places, space, names), partial(_assign, space), _bare, outputs)
        for value in [*_named_places(space, names).values(), *_cell_places(cells).values(), *named.values()]:
            if (
                isinstance(value, ModuleType)
                and not is_core(value.__name__)
                and all(vars(value) is not s for s in spaces)
            ):
                spaces.append(vars(value))


def _object_scopes(thing: Any) -> Iterator[Scope]:
    kind = type(thing)
    if isinstance(thing, type):
        yield Scope(lambda: dict(vars(thing)), partial(_set, thing), _attribute)
        yield _fixed(dict(enumerate(thing.__bases__)), _same)
        return
    if kind.__dictoffset__:
        yield Scope(vars(thing).copy, partial(_assign, vars(thing)), _attribute)
    if slots := _slots(kind):
        yield Scope(partial(_slot_places, thing, slots), partial(_set, thing), _attribute)
    yield _fixed({"class": kind}, _same)


def _has_state(kind: type) -> bool:
    """Threads, queues, libraries' loaders and the like must not be tampered with."""
    if kind.__name__ == "Namespace" or kind in (SimpleNamespace, UserDict, UserList):
        return True
    package = str(kind.__module__).partition(".")[0]
    python = package in sys.stdlib_module_names and is_core(kind.__module__)
    return not (python or (hasattr(kind, "__next__") and is_library_module(kind.__module__)))


def _slots(kind: type) -> dict[str, Any]:
    declared = (vars(base).items() for base in kind.__mro__ if "__slots__" in vars(base))
    return {name: slot for items in declared for name, slot in items if isinstance(slot, MemberDescriptorType)}


@lru_cache(maxsize=1024)
def _assigned_first(code: CodeType) -> frozenset[str]:
    first: dict[str, str] = {}
    for step in dis.get_instructions(code):
        if step.opname.endswith(("_NAME", "_GLOBAL", "_DEREF")):
            first.setdefault(step.argval, step.opname)
    inner = {
        name for each in code.co_consts if isinstance(each, CodeType) for name in (*_names(each), *each.co_freevars)
    }
    return frozenset(name for name, use in first.items() if use.startswith("STORE") and name not in inner)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _named_places(space: dict[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: space[name] for name in names if name in space}


def _cell_places(cells: dict[str, Any]) -> dict[str, Any]:
    return {name: found[0] for name, cell in cells.items() if (found := gc.get_referents(cell))}


def _slot_places(thing: object, slots: dict[str, Any]) -> dict[str, Any]:
    places = {}
    for name, slot in slots.items():
        with suppress(AttributeError):
            places[name] = slot.__get__(thing)
    return places


def _tensor_places(tensor: Any) -> dict[str, Any]:
    if not is_plain_tensor(tensor):  # Its changes can be seen, but not undone.
        return {} if tensor.is_inference() else {"_version": tensor._version}
    return {"data": Alias(tensor.detach()), "grad": tensor.grad if tensor.is_leaf else None}


def _graph_leaves(tensor: Any) -> Iterator[Any]:
    """The tensors whose gradients its `backward()` adds to."""
    nodes = {tensor.grad_fn}
    for node in (queue := list(nodes)):
        if hasattr(node, "variable"):
            yield node.variable
        for earlier, _ in node.next_functions:
            if earlier is not None and earlier not in nodes:
                nodes.add(earlier)
                queue.append(earlier)


class Alias(NamedTuple):
    """What a tensor's `data` is. PyTorch makes a new object each time, so aliases compare by their memory."""

    tensor: Any

    def view(self) -> tuple[Any, ...]:
        return self.tensor.data_ptr(), self.tensor.shape, self.tensor.stride(), self.tensor.dtype


def _refill(sequence: list[Any] | deque[Any], _: object, items: Items) -> None:
    if isinstance(sequence, list):
        sequence[:] = items
    else:
        sequence.clear()
        sequence.extend(items)


def _assign(mapping: dict[Any, Any], key: Any, value: Any) -> None:
    if value is MISSING:
        mapping.pop(key, None)
    else:
        mapping[key] = value


def _set(thing: object, name: str, value: Any) -> None:
    if value is MISSING:
        delattr(thing, name)
    else:
        setattr(thing, name, value)


def _fixed(places: dict[Any, Any], label: Callable[[str, Any], str]) -> Scope:
    return Scope(lambda: places, None, label)


def _attribute(name: str, key: Any) -> str:
    return name if str(key).startswith("_") else f"{name}.{key}"


def _item(name: str, key: Any) -> str:
    return f"{name}[{key!r:.30}]" if isinstance(key, str | int) else name


def _bare(name: str, key: Any) -> str:
    return str(key)


def _same(name: str, key: Any) -> str:
    return name
