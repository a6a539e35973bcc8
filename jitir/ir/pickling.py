"""A flat form of a deep expression, since pickle recurses once per level."""

from __future__ import annotations

from typing import Any, NamedTuple

from jitir.ir.order import postorder
from jitir.limits import SHALLOW


class _Row(NamedTuple):
    """Stands for the node that an earlier row built."""

    number: int


def _mapped(value: Any, table: dict[Any, Any], kind: type) -> Any:
    if isinstance(value, kind):
        return table.get(value, value)
    return tuple(_mapped(item, table, kind) for item in value) if isinstance(value, tuple) else value


def flatten(root: Any, node_class: type) -> list[tuple[type, Any]]:
    rows = {node: _Row(at) for at, node in enumerate(n for n in postorder([root]) if n.depth > SHALLOW)}
    return [(type(node), _mapped(node._arguments(), rows, node_class)) for node in rows]


def unflatten(rows: list[tuple[type, Any]]) -> object:
    built: dict[_Row, object] = {}
    for at, (cls, arguments) in enumerate(rows):
        built[_Row(at)] = cls(*_mapped(arguments, built, _Row))
    return built[_Row(len(rows) - 1)]
