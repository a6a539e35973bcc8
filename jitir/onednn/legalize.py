"""The legaliser: rewrites a kernel into forms that oneDNN's back end compiles, and that mean the same there.

It asks the verifier which rule a node breaks, applies the repair for that rule, and asks again.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import attrs

from jitir.analysis.outline import Outline
from jitir.errors import EmitError
from jitir.ir.expr import Buffer, Cast, Expr, Imm, Load, Ptr, Var
from jitir.ir.headers import with_stored_headers
from jitir.ir.kernel import Kernel
from jitir.ir.make import broadcast
from jitir.ir.ops import packed_type
from jitir.ir.order import postorder
from jitir.ir.stmt import Alloc, For, If, Let, Seq, Stmt, Store, While
from jitir.ir.target import Target
from jitir.ir.types import s32, u32
from jitir.ir.walk import let_value, substitute
from jitir.limits import SHALLOW
from jitir.onednn.code import Code, NoLegalForm
from jitir.onednn.meaning import meaning, spelling
from jitir.onednn.operands import Operands
from jitir.onednn.repairs import REPAIRS
from jitir.onednn.rules import Violation, disturbed_aliases, violations

_ROUNDS = 4  # A repair can leave an alias behind, and copying that may need a repair.
_LEAST_GRF = 32
_DEEPEST = 60  # Repairs within repairs.


def unexcused(kernel: Kernel | Outline) -> list[Violation]:
    excused = (kernel.kernel if isinstance(kernel, Outline) else kernel).excused
    return [violation for violation in violations(kernel) if violation.rule not in excused]


def unsuited(target: Target) -> str:
    """Why oneDNN's forms cannot be written for a target, if they cannot."""
    if target.grf_bytes >= _LEAST_GRF and not {"select", "packed-mask"} & set(target.lacks):
        return ""
    return f"oneDNN needs select, packed masks and registers of at least {_LEAST_GRF} bytes, unlike {target.name}"


def legalized(kernel: Kernel, outline: Outline | None = None) -> Kernel:
    """The kernel itself if it is legal. A form for which there is no legal one stays, and `unexcused` finds it."""
    if reason := unsuited(kernel.target):
        raise EmitError(f"{kernel.name}: {reason}")
    if (stored := with_stored_headers(kernel)) is not kernel:
        kernel, outline = stored, None
    for _ in range(_ROUNDS):
        outline = outline or Outline(kernel)
        if not unexcused(outline):
            break
        kernel, before, outline = kernel.with_body(_Legalizer(outline).block(kernel.body)), kernel, None
        if kernel is before:
            break
    return kernel


class _Legalizer:
    def __init__(self, outline: Outline) -> None:
        self.code = Code(outline, self.statement)
        self.rules, self.excused = self.code.rules, outline.kernel.excused
        self._out: list[Stmt] = []
        self._legal: set[Expr] = set()
        self._repaired: dict[Expr, Expr] = {}  # For one statement, since these may name its temporaries.
        self._unpacked: dict[Expr, Expr] = {}  # What stands for each let of a mask.
        self._depth = 0
        disturbed = [] if "alias" in self.excused else disturbed_aliases(outline, Operands.of_lets(outline))
        self._aliases = {stmt.var for stmt in disturbed}

    def block(self, body: Seq) -> Seq:
        outer, self._out, origin = self._out, [], self.code.origin
        for stmt in body.stmts:
            self.code.origin = {"loc": stmt.loc or self.code.origin["loc"], "tags": stmt.tags}
            self.statement(stmt)
        stmts, self._out, self.code.origin = self._out, outer, origin
        is_same = len(stmts) == len(body.stmts) and all(new is old for new, old in zip(stmts, body.stmts))
        return body if is_same else Seq(stmts)

    def statement(self, stmt: Any) -> None:
        if isinstance(stmt, While):
            self._while(stmt)
            return
        outer, self._repaired = self._repaired, {}
        if isinstance(stmt, Let | For) and stmt.var in self._aliases:
            self._aliases.remove(stmt.var)
            stmt = stmt.with_exprs(
                [self.code.copied(e) if self.rules.of(e).alias_of is not None else e for e in stmt.exprs]
            )
        if isinstance(stmt, Let) and stmt.var.type.is_bool and stmt.var.type.lanes <= u32.bits:
            stmt = stmt if "mask-let" in self.excused else self._packed(stmt)
        # A store is split before its value is looked at, which could only be done lane by lane.
        repaired = self._repair(stmt, ["span"]) if isinstance(stmt, Store) and self._is_too_long(stmt) else stmt
        if repaired is stmt:
            skipped = 2 * isinstance(stmt, Store)
            stmt = stmt.with_exprs([*stmt.exprs[:skipped], *map(self.expr, stmt.exprs[skipped:])])
            repaired = self._repair(stmt, self.rules.of_stmt(stmt))
        if repaired is stmt:
            self._add(stmt)
        else:
            self._depth += 1
            for each in Seq([repaired]).stmts:
                self.statement(attrs.evolve(each, loc=each.loc or self.code.origin["loc"], tags=each.tags or stmt.tags))
            self._depth -= 1
        self._repaired = outer

    def _while(self, loop: While) -> None:
        """A repair may need statements before each test, so an illegal condition goes through a flag in a buffer."""
        (test,) = self.block(Seq([probe := If(loop.cond, (), **loop.origin)])).stmts[-1:]
        if test is probe:
            self._add(loop)
            return
        flag = Buffer(self.code.fresh("more"), s32.size)
        is_set = broadcast(Load(s32, flag), self.rules.target.simd or 1).ne(0)

        def update() -> If:
            return If(loop.cond, *(Store(flag, 0, more, **loop.origin) for more in (1, 0)), **loop.origin)

        self.statement(Alloc(flag, **loop.origin))
        self.statement(update())
        self._add(attrs.evolve(loop, cond=is_set, body=[loop.body, update()]))

    def _is_too_long(self, store: Store) -> bool:
        return not self._unpacked and "span" in self.rules.of_stmt(store)

    def _add(self, stmt: Stmt) -> None:
        if isinstance(stmt, Let | For):
            self.code.ranges.define(stmt)
        if isinstance(stmt, Let):
            self.rules.operands.define(stmt)
            self.rules.data.define(stmt.var, stmt.value)
        depth, self._depth = self._depth, 0
        new = stmt.with_blocks([self.block(body) for body in stmt.blocks])
        self._depth = depth
        self._out.append(new)

    def _packed(self, let: Let) -> Let:
        bits = Var(let.var.name, packed_type(let.var.type.lanes))
        self._unpacked[let.var] = Cast(let.var.type, bits)
        return attrs.evolve(let, var=bits, value=Cast(bits.type, let_value(let)))

    def expr(self, node: Expr) -> Expr:
        if node in self._legal or not node.children:
            return self._unpacked.get(node, node)
        if node.depth > SHALLOW:
            for inner in postorder(node.children, self._legal):
                if inner.depth % (SHALLOW // 4) == 0 and meaning(inner) is inner and inner not in self._repaired:
                    self._legalize(inner)
        return self._repaired[node] if node in self._repaired else self._legalize(node)

    def _legalize(self, node: Any) -> Expr:
        spelled, new = spelling(node), node
        if isinstance(node, Ptr) and not isinstance(node.offset, Imm):
            with suppress(NoLegalForm):
                new = Ptr(node.buffer, self.code.folded(node.offset))
        elif not isinstance(node, Load | Ptr):
            operands = tuple([self._repaired[e] if e in self._repaired else self.expr(e) for e in spelled.children])
            if operands != spelled.children:
                new = (
                    node.with_children(operands)
                    if spelled is node
                    else substitute(node, dict(zip(spelled.children, operands)))
                )
        if spelling(new).children != spelled.children and not all(map(self._is_done, spelling(new).children)):
            new = self._legalize(new) if not isinstance(new, Ptr) else new
        elif (repaired := self._repair(new, self.rules.of_expr(new))) is not new:
            self._depth += 1
            new = self.expr(repaired)
            self._depth -= 1
        if new is node:
            self._legal.add(node)
        self._repaired[node] = self._repaired[new] = new
        return new  # type: ignore[no-any-return]

    def _is_done(self, node: Expr) -> bool:
        return not node.children or node in self._legal or self._repaired.get(node) is node

    def _repair(self, node: Any, broken: list[str]) -> Any:
        rule = next((rule for rule in broken if rule not in self.excused and rule in REPAIRS), None)
        if rule is None or self._depth > _DEEPEST:
            return node
        spelled = node if isinstance(node, Stmt) else spelling(node)
        try:
            if spelled is node:
                return REPAIRS[rule](self.code, node)
            return Cast(node.type, self.code.register(node.a))  # Apart from its cast, it is judged as jitir means it.
        except NoLegalForm:
            return node
