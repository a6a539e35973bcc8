"""Base classes for walking and rewriting. Override `visit_<node>` for the nodes that matter."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar, overload

import attrs

from jitir.ir.expr import EXPR_CLASSES, SHALLOW, Binary, Expr, postorder
from jitir.ir.kernel import Kernel, Module
from jitir.ir.stmt import STMT_CLASSES, Seq, Stmt

Node = Expr | Stmt | Kernel | Module
_Whole = TypeVar("_Whole", bound=Stmt | Kernel | Module)

_METHOD_NAMES: dict[type, str] = {
    cls: "visit" + re.sub("([A-Z])", r"_\1", cls.__name__).lower()
    for cls in (*EXPR_CLASSES, *STMT_CLASSES, Kernel, Module)
}


class _Walker:
    """Dispatches on the class of a node, and handles each distinct expression once."""

    _methods: ClassVar[dict[type, Callable[[Any, Any], Any]]]
    _memo: dict[Any, Any]

    def __init_subclass__(cls) -> None:
        names = set(_METHOD_NAMES.values())
        for name in vars(cls):
            if name.startswith("visit_") and name not in names:
                raise TypeError(f"{cls.__name__}.{name} matches no node; the choices are {sorted(names)}")
        cls._methods = {node: getattr(cls, name) for node, name in _METHOD_NAMES.items() if hasattr(cls, name)}

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self._memo = {}  # Made here, so that a subclass's __init__ need not call ours.
        return self

    def forget(self) -> None:
        """Handle every expression afresh. Call it when the answer for one may have changed."""
        self._memo.clear()

    def _descend(self, node: Expr) -> None:
        """Handle the operands of a deep expression from the leaves up, which bounds the recursion."""
        for inner in postorder(node.children, self._memo):
            if inner.depth > SHALLOW and inner not in self._memo:
                self._memo[inner] = self._methods[inner.__class__](self, inner)


def _add_defaults(cls: type[_Walker], default: Callable[[Any, Any], Any]) -> None:
    for name in _METHOD_NAMES.values():
        if not hasattr(cls, name):
            setattr(cls, name, default)
    cls._methods = {node: getattr(cls, name) for node, name in _METHOD_NAMES.items()}


class Visitor(_Walker):
    """Reads a tree in program order. An override calls `generic_visit` to go on into its node."""

    def visit(self, node: Node) -> None:
        if not isinstance(node, Expr):
            self._methods[node.__class__](self, node)
        elif node not in self._memo:
            if node.depth > SHALLOW:
                self._descend(node)
            self._memo[node] = self._methods[node.__class__](self, node)

    def generic_visit(self, node: Node) -> None:
        parts: tuple[Node, ...]
        if isinstance(node, Expr):
            parts = node.children
        elif isinstance(node, Stmt):
            parts = node.stmts if isinstance(node, Seq) else node.exprs + node.blocks
        elif isinstance(node, Kernel):
            parts = (node.body,)
        else:
            parts = node.kernels + ((node.host,) if node.host else ())
        for part in parts:
            self.visit(part)


class Mutator(_Walker):
    """Rebuilds the nodes above a change, and shares the rest with its input.

    An override returns the replacement, and calls `generic_visit` for its node with the parts
    rewritten. A statement may become a `Seq` of several, or an empty one.
    """

    @overload
    def mutate(self, node: Expr) -> Expr: ...
    @overload
    def mutate(self, node: Stmt) -> Stmt: ...
    @overload
    def mutate(self, node: Kernel) -> Kernel: ...
    @overload
    def mutate(self, node: Module) -> Module: ...
    def mutate(self, node: Any) -> Any:
        if not isinstance(node, Expr):
            return self._methods[node.__class__](self, node)
        memo = self._memo
        result = memo.get(node)
        if result is None:
            if node.depth > SHALLOW:
                self._descend(node)
            result = memo[node] = self._methods[node.__class__](self, node)
            if result is None:
                raise TypeError(f"{type(self).__name__}.{_METHOD_NAMES[type(node)]} must return an expression")
        return result

    @overload
    def generic_visit(self, node: Expr) -> Expr: ...
    @overload
    def generic_visit(self, node: _Whole) -> _Whole: ...
    def generic_visit(self, node: Any) -> Any:
        if isinstance(node, Expr):
            if not node.children:
                return node
            children = tuple([self.mutate(child) for child in node.children])
            return node if children == node.children else node.with_children(children)
        if isinstance(node, Seq):
            stmts = [self.mutate(stmt) for stmt in node.stmts]
            return node if all(new is old for new, old in zip(stmts, node.stmts)) else Seq(stmts)
        if isinstance(node, Stmt):
            node = node.with_exprs([self.mutate(expr) for expr in node.exprs])
            return node.with_blocks([self.mutate(block) for block in node.blocks]) if node.blocks else node
        if isinstance(node, Kernel):
            body = self.mutate(node.body)
            return node if body is node.body else attrs.evolve(node, body=body)
        kernels, host = [self.mutate(kernel) for kernel in node.kernels], node.host and self.mutate(node.host)
        same = host is node.host and all(new is old for new, old in zip(kernels, node.kernels))
        return node if same else Module(kernels, host)

    def visit_binary(self, node: Binary) -> Expr:
        a, b = self.mutate(node.a), self.mutate(node.b)
        return node if a is node.a and b is node.b else node.with_children((a, b))


_add_defaults(Visitor, Visitor.generic_visit)
_add_defaults(Mutator, Mutator.generic_visit)
