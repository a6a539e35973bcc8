"""The tables that keep one object per distinct expression, for as long as it is in use."""

from __future__ import annotations

import weakref
from _weakref import _remove_dead_weakref  # type: ignore[attr-defined]
from typing import Any, TypeVar

_Node = TypeVar("_Node")


class Entry(weakref.ref[Any]):
    __slots__ = ("key", "table")
    key: tuple[Any, ...]
    table: Table


Table = dict[tuple[Any, ...], Entry]
TABLE: Table = {}


def forget(entry: Entry, remove: Any = _remove_dead_weakref) -> None:
    # Atomic, so it cannot drop a live node that another thread has just put under this key.
    # The default keeps the name bound while the interpreter shuts down.
    remove(entry.table, entry.key)


def frozen(cls: type[_Node], draft: Any) -> _Node:
    draft.__class__ = cls
    return draft  # type: ignore[no-any-return]


def publish(cls: type[_Node], key: tuple[Any, ...], node: Any, table: Table = TABLE) -> _Node:
    """Freeze a draft and enter it. Returns it, or the equal node that another thread entered first."""
    node.__class__ = cls
    entry = Entry(node, forget)
    entry.key, entry.table = key, table
    while (found := table.setdefault(key, entry)) is not entry:
        if (winner := found()) is not None:
            return winner  # type: ignore[no-any-return]
        forget(found)
    return node  # type: ignore[no-any-return]


def draft_of(cls: type) -> Any:
    """A writable twin of a frozen class. Filling one and then setting `__class__` builds a node
    in a third of the time that `object.__setattr__` takes."""
    members = {
        "__slots__": (),
        "__new__": object.__new__,
        "__setattr__": object.__setattr__,
        "__delattr__": object.__delattr__,
    }
    return type(f"{cls.__name__}Draft", (cls,), members)
