"""Base classes for walking and rewriting. Override `visit_<node>` for the nodes that matter."""

from __future__ import annotations

import operator
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, NoReturn, Self, TypeVar, overload

import attrs

from jitir.ir.expr import EXPR_CLASSES, Binary, Expr, binary
from jitir.ir.kernel import Kernel, Module
from jitir.ir.stmt import STMT_CLASSES, Seq, Stmt, unknown_node
from jitir.limits import SHALLOW

Node = Expr | Stmt | Kernel | Module
_Whole = TypeVar("_Whole", bound=Stmt | Kernel | Module)

_FRAMES_PER_LEVEL = 16
_METHOD_NAMES: dict[type, str] = {
    cls: "visit" + re.sub("([A-Z])", r"_\1", cls.__name__).lower()
    for cls in (*EXPR_CLASSES, *STMT_CLASSES, Kernel, Module)
}


def _go_on(walker: _Walker, node: Any) -> Any:
    """What each `visit_` method does unless it is overridden."""
    return walker.generic_visit(node)


class _Methods(dict[type, Callable[[Any, Any], Any]]):
    def __missing__(self, cls: type) -> NoReturn:
        raise unknown_node(cls)


class Stack:
    """Lets Python recurse through a deep expression or nest. Its own frames take no room on the machine's stack."""

    _lock, _needs = threading.Lock(), list[int]()
    _usual = 0

    @classmethod
    @contextmanager
    def deep_enough(cls, depth: int) -> Iterator[None]:
        frames = depth * _FRAMES_PER_LEVEL
        with cls._lock:
            cls._usual = cls._usual if cls._needs else sys.getrecursionlimit()
            cls._needs.append(frames)
            sys.setrecursionlimit(cls._usual + sum(cls._needs))
        try:
            yield
        finally:
            with cls._lock:
                cls._needs.remove(frames)
                sys.setrecursionlimit(cls._usual + sum(cls._needs))


class _Walker:
    """Dispatches on the class of a node, and handles each distinct expression of a statement once."""

    shares_answers: ClassVar[bool] = False  # Set it if the answer for an expression is the same wherever it stands.
    _methods: ClassVar[dict[type, Callable[[Any, Any], Any]]]
    _memo: dict[Any, Any]
    _deepest: int  # The stack has room for an expression of this depth.
    generic_visit: Callable[..., Any]

    def __init_subclass__(cls) -> None:
        names = set(_METHOD_NAMES.values())
        for name in vars(cls):
            if name.startswith("visit_") and name not in names:
                raise TypeError(f"{cls.__name__}.{name} matches no node; the choices are {sorted(names)}")
        methods = {node: getattr(cls, name) for node, name in _METHOD_NAMES.items()}
        cls._methods = _Methods({node: cls.generic_visit if it is _go_on else it for node, it in methods.items()})

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self._memo, self._deepest = {}, SHALLOW  # Made here, so that a subclass's __init__ need not call ours.
        return self

    def forget(self) -> None:
        """Handle every expression afresh. Call it when the answer for one may have changed."""
        self._memo.clear()

    def _handle_deep(self, node: Expr) -> Any:
        with Stack.deep_enough(node.depth):
            shallower, self._deepest = self._deepest, node.depth
            try:
                return self._methods[node.__class__](self, node)
            finally:
                self._deepest = shallower

    def _handle_statement(self, node: Any) -> Any:
        """Answers are forgotten on the way in and out, since an override may change its state around a block."""
        if self.shares_answers:
            return self._methods[node.__class__](self, node)
        self._memo.clear()
        result = self._methods[node.__class__](self, node)
        self._memo.clear()
        return result


for _name in _METHOD_NAMES.values():
    setattr(_Walker, _name, _go_on)


class Visitor(_Walker):
    """Reads a tree in program order. An override calls `generic_visit` to go on into its node."""

    def visit(self, node: Node) -> None:
        if not isinstance(node, Expr):
            self._handle_statement(node)
        elif node not in self._memo:
            handle = _Walker._handle_deep if node.depth > self._deepest else self._methods[node.__class__]
            self._memo[node] = handle(self, node)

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

    _on_operand: dict[type, Callable[[Any, Any], Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        # The operands of a binary node go straight to their methods, unless `mutate` is overridden to see them.
        self._on_operand = {**cls._methods} if cls.mutate is Mutator.mutate else dict.fromkeys(EXPR_CLASSES, cls.mutate)
        return self

    def replace(self, old: Expr, new: Expr) -> None:
        """From now on the answer for `old` is `new`. Without `shares_answers` it lasts for this statement."""
        self._memo[old] = new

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
            return self._handle_statement(node)
        memo = self._memo
        result = memo.get(node)
        if result is None:
            handle = _Walker._handle_deep if node.depth > self._deepest else self._methods[node.__class__]
            result = memo[node] = handle(self, node)
            if result is None:
                raise self._no_answer(node)
        return result

    def _no_answer(self, node: Expr) -> TypeError:
        return TypeError(f"{type(self).__name__}.{_METHOD_NAMES[type(node)]} must return an expression")

    @overload
    def generic_visit(self, node: Expr) -> Expr: ...
    @overload
    def generic_visit(self, node: _Whole) -> _Whole: ...
    def generic_visit(self, node: Any) -> Any:
        if node.__class__ is Binary and node.depth <= self._deepest:  # The commonest node, so `mutate` is spelled out.
            memo, old_a, old_b = self._memo, node.a, node.b
            if old_a in memo:
                a = memo[old_a]
            else:
                a = memo[old_a] = self._on_operand[old_a.__class__](self, old_a)
            if old_b in memo:
                b = memo[old_b]
            else:
                b = memo[old_b] = self._on_operand[old_b.__class__](self, old_b)
            if a is old_a and b is old_b:
                return node
            if a is None or b is None:
                raise self._no_answer(old_a if a is None else old_b)
            new = binary(node.op, a, b)
            return new if new.type is node.type else node.with_children((a, b))
        if isinstance(node, Expr):
            if not node.children:
                return node
            children = tuple([self.mutate(child) for child in node.children])
            return node if children == node.children else node.with_children(children)
        if isinstance(node, Seq):
            stmts = [self.mutate(stmt) for stmt in node.stmts]
            return node if all(map(operator.is_, stmts, node.stmts)) else Seq(stmts)
        if isinstance(node, Stmt):
            old = node.exprs
            if (exprs := tuple([self.mutate(expr) for expr in old])) != old:
                node = node.with_exprs(exprs)
            return node.with_blocks([self.mutate(block) for block in node.blocks]) if node.blocks else node
        if isinstance(node, Kernel):
            body = self.mutate(node.body)
            return node if body is node.body else attrs.evolve(node, body=body)
        kernels, host = [self.mutate(kernel) for kernel in node.kernels], node.host and self.mutate(node.host)
        same = host is node.host and all(new is old for new, old in zip(kernels, node.kernels))
        return node if same else Module(kernels, host)
