"""Visits the nodes of expressions from the leaves up, each once, however deep or shared they are."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from typing import Any, Protocol, TypeVar

from jitir.limits import SHALLOW


class _Tree(Protocol):
    @property
    def depth(self) -> int: ...
    @property
    def children(self) -> tuple[Any, ...]: ...


Node = TypeVar("Node", bound=_Tree)


def settle_operands(node: Node, memo: Container[object], compute: Callable[[Node], object]) -> None:
    """For a function that recurses and remembers: call this on a deep node first, and the stack stays short."""
    for inner in postorder(node.children, memo):
        compute(inner)


def postorder(roots: Iterable[Node], done: Container[object] = ()) -> list[Node]:
    """Each distinct node once, operands first, without entering those in `done`. The stack stays short."""
    order: dict[Node, None] = {}
    for root in roots:
        if root.depth > SHALLOW:
            _gather_deep(root, order, done)
        elif root not in order and root not in done:
            _gather(root, order, done)
    return list(order)


def _gather(node: Node, order: dict[Node, None], done: Container[object]) -> None:
    for child in node.children:
        if child not in order and child not in done:
            _gather(child, order, done)
    order[node] = None


def _gather_deep(root: Node, order: dict[Node, None], done: Container[object]) -> None:
    pending = [(root, False)]
    while pending:
        node, entered = pending.pop()
        if node in order or node in done:
            continue
        if entered or node.depth <= SHALLOW:
            _gather(node, order, done)
        else:
            pending += [(node, True), *[(child, False) for child in reversed(node.children)]]
