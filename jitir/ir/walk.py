"""Common walks: statements in order, free variables, substitution and cloning."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import attrs

from jitir.errors import IRTypeError
from jitir.ir.expr import SYMBOLS, Expr, Operand, Symbol, Var, as_expr, cast
from jitir.ir.kernel import Kernel
from jitir.ir.order import postorder
from jitir.ir.stmt import Let, Seq, Stmt
from jitir.ir.visitor import Mutator

_Tree = TypeVar("_Tree", Expr, Stmt, Kernel)


def statements(root: Stmt | Kernel) -> Iterator[Stmt]:
    """Every statement but the sequences, in program order, each before those inside it."""
    stack = [root.body if isinstance(root, Kernel) else root]
    while stack:
        stmt = stack.pop()
        if isinstance(stmt, Seq):
            stack += reversed(stmt.stmts)
        else:
            yield stmt
            stack += reversed(stmt.blocks)


def free_vars(root: Expr | Stmt | Kernel) -> list[Symbol]:
    """The variables and buffers that are used in `root` and not defined in it, in order of first use."""
    stmts = [] if isinstance(root, Expr) else list(statements(root))
    exprs = [root] if isinstance(root, Expr) else [expr for stmt in stmts for expr in stmt.exprs]
    exprs += root.extents if isinstance(root, Kernel) else ()
    bound = {stmt.binds for stmt in stmts}
    return [node for node in postorder(exprs) if isinstance(node, Symbol) and node not in bound]


class Substituter(Mutator):
    """Replaces expressions, and does not enter subtrees whose summary rules out a match."""

    shares_answers = True

    def __init__(self) -> None:
        self._wanted = 0

    def visit_kernel(self, kernel: Kernel) -> Kernel:
        def replaced(extents: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple([None if extent is None else self.mutate(extent) for extent in extents])

        if replaced(kernel.extents) != kernel.extents:
            params = [attrs.evolve(p, shape=replaced(p.shape), strides=replaced(p.strides)) for p in kernel.params]
            kernel = attrs.evolve(kernel, params=params, grid=replaced(kernel.grid))
        return Mutator.generic_visit(self, kernel)

    def replace(self, old: Expr, new: Expr) -> None:
        super().replace(old, new)
        self._wanted |= old.summary & SYMBOLS or -1

    def generic_visit(self, node: Any) -> Any:
        if isinstance(node, Expr) and not node.summary & self._wanted and self._wanted >= 0:
            return node
        return Mutator.generic_visit(self, node)


def substitute(root: _Tree, replacements: Mapping[Any, Operand]) -> _Tree:
    """Replace expressions, all at once. A constant takes the type of what it replaces; others must have it."""
    substituter = Substituter()
    for old, value in replacements.items():
        new = as_expr(value, old.type)
        if new.type is not old.type and not new.is_const:
            raise IRTypeError(f"cannot put {new.type} in place of {old!r}, which is {old.type}")
        substituter.replace(old, cast(old.type, new))
    return substituter.mutate(root)


class _Cloner(Substituter):
    def _rebind(self, stmt: Any) -> Stmt:
        old = stmt.binds
        new = old.twin()
        self.replace(old, new)
        changes = {"var" if isinstance(old, Var) else "buffer": new}
        return attrs.evolve(self.generic_visit(stmt), **changes)  # type: ignore[no-any-return]

    visit_let = visit_alloc = visit_for = visit_view = _rebind


def clone(stmt: Stmt, replacements: Mapping[Expr, Expr] | None = None) -> Stmt:
    """A copy that defines symbols of its own. A kernel may define each symbol only once."""
    cloner = _Cloner()
    for old, new in (replacements or {}).items():
        cloner.replace(old, new)
    return cloner.mutate(stmt)


def let_value(let: Let) -> Expr:
    """The value of a let in the type of its variable, which a constant may not have yet."""
    return cast(let.var.type, let.value)


def without_unused_lets(kernel: Kernel) -> Kernel:
    if not any(isinstance(stmt, Let) for stmt in statements(kernel)):
        return kernel
    used: set[Expr] = set()

    def pruned(body: Seq) -> Seq:
        kept: list[Stmt] = []
        for stmt in reversed(body.stmts):
            if not isinstance(stmt, Let) or stmt.var in used:
                kept.append(stmt.with_blocks([pruned(inner) for inner in stmt.blocks]))
                used.update(postorder(stmt.exprs, used))
        kept.reverse()
        return body if len(kept) == len(body.stmts) and all(map(operator.is_, kept, body.stmts)) else Seq(kept)

    return kernel.with_body(pruned(kernel.body))
