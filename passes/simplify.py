"""simplify and peephole. They rewrite each expression where it stands, if that makes it cheaper.

    use(x * 3 + y - x, x / 8 * 8 + x % 8)        use(y + x * 2, x)

Sums and masks are brought into their normal forms. What has other operators then goes to the rules. Tensor data is
left to the rules that the caller brings.
"""

from __future__ import annotations

from collections.abc import Iterable

from jitir.algebra.canonical import Induction, Value
from jitir.algebra.polynomials import Sum
from jitir.analysis.measure import Measured
from jitir.analysis.outline import Outline
from jitir.collector import collector_paused
from jitir.ir.expr import Expr, Var
from jitir.ir.kernel import Kernel
from jitir.ir.order import postorder
from jitir.ir.stmt import For, Let, Stmt
from jitir.ir.types import Type, ptr
from jitir.ir.walk import let_value, substitute, without_unused_lets
from jitir.passes.apply_rules import APPLY, as_rules, assuming_guard
from jitir.passes.base import Context, define_pass, legal
from jitir.passes.hoist_exprs import SumOrderer
from jitir.rules.library import RULES
from jitir.rules.rule import Rule
from jitir.rules.search import Best, Search

_SMALL_LET = 40  # The greatest weight of a value that rules see through its variable.


@define_pass("simplify", options={"rules": as_rules})
@collector_paused()
def simplify(kernel: Kernel, context: Context, rules: Iterable[Rule] = ()) -> Kernel:
    """Collect terms, apply the rules that pay, and fold the divisions, compares and branches that ranges decide."""
    before = context.measure(kernel)
    for sees_through_lets in (True, False):  # To look through a let may keep its operands live for longer.
        draft = context.draft()
        result = simplified(before.outline, False, as_rules(rules), draft, sees_through_lets)
        if not result.excess(before.limit):
            break
    if draft.remarks:  # A rule may have removed operators that the cost model has for free.
        result = legal(result)
        if result.overhead <= before.overhead and not result.excess(before.limit):
            return context.accept(result, draft)
    return context.keep_if_better(before, [(result, draft)])


@define_pass("peephole")
@collector_paused()
def peephole(kernel: Kernel, context: Context) -> Kernel:
    """Simplify with mad and add3, and add the 32-bit terms of a sum before the 64-bit ones."""
    before, draft = context.measure(kernel), context.draft()
    return context.keep_if_better(before, [(simplified(before.outline, fuse=True, context=draft), draft)])


class _Simplifier(SumOrderer):
    def __init__(
        self, outline: Outline, fuse: bool, rules: tuple[Rule, ...], context: Context, sees_through_lets: bool
    ) -> None:
        super().__init__(outline, outline.algebra(fuse=fuse, share=False))
        self.context, self.search = context, Search(RULES, rules, self.algebra)
        self.sees_through_lets = sees_through_lets
        self._meanings: dict[Expr, Expr] = {}

    def inlined(self, let: Let, value: Value) -> Stmt | None:
        """Only constants and copies. The let stays for now, since an operand that is not rewritten may use it."""
        if isinstance(value, Sum):
            is_trivial = value.is_const or (isinstance(value.poly.atom, Var) and isinstance(let.value, Var))
        else:
            is_trivial = all(not cond.poly.number for cond in value)
        return let.with_exprs([self.operand(let.value, value, let.var.type)]) if is_trivial else None

    def loop(self, loop: For, induction: Induction) -> Stmt:
        with assuming_guard(self.algebra, self.place.blocks[0]):
            return super().loop(loop, induction)

    def visit_let(self, let: Let) -> Stmt:
        new = super().visit_let(let)
        if self.sees_through_lets and isinstance(new, Let) and let.var not in self.algebra.known:
            value = let_value(new)
            if self.algebra.can_inline(self.algebra.lift(value)) and self.search.weight(value) <= _SMALL_LET:
                whole = self._expanded(value)[0]
                self._meanings[let.var] = whole if self.search.weight(whole) <= _SMALL_LET else value
        return new

    def operand(self, old: Expr, value: Value | Expr, type_: Type, stored: bool = False) -> Expr:
        best, search, costs = Best(self._normal(old, value, type_, stored)), self.search, self.algebra.costs
        if not self._meanings and not search.may_apply(value):
            return best.expr
        start = old if old.type is best.expr.type else best.expr
        for attempt in (search.simplified(start), self._through_lets(start)):
            if search.weight(attempt.expr) < search.weight(best.expr) and costs.expr(attempt.expr) <= costs.expr(old):
                best = attempt
        if search.weight(best.expr) < search.weight(old):
            for name in dict.fromkeys(best.rules or ["normal-form"]):
                self.context.remark(APPLY, name, loc=self.place.stmt.loc, value=old)
        return best.expr

    def _expanded(self, expr: Expr) -> tuple[Expr, dict[Expr, Expr]]:
        """The expression with values in place of its variables, and the variable for each of those values."""
        used = {node: self._meanings[node] for node in postorder([expr]) if node in self._meanings}
        return substitute(expr, used) if used else expr, {value: var for var, value in used.items()}

    def _through_lets(self, expr: Expr) -> Best:
        """`q * 8 + r` is `x`, after `q = x / 8` and `r = x % 8`. What is left of a let's value gets its name back."""
        whole, variables = self._expanded(expr) if expr.children and expr.type is not ptr else (expr, {})
        if not variables:
            return Best(expr)
        found = self.search.simplified(whole)
        return Best(substitute(found.expr, variables), found.rules)

    def _normal(self, old: Expr, value: Value | Expr, type_: Type, stored: bool) -> Expr:
        if value is old:
            return old
        algebra = self.algebra
        cost = algebra.costs.expr(old)
        if cost and isinstance(value, Sum) and algebra.writer.least_cost(value) >= cost:
            return old
        is_free = stored and isinstance(value, Sum)
        new = super().operand(old, value, type_, stored) if is_free else algebra.write(value, type_)
        return new if algebra.costs.expr(new) <= cost else old


def simplified(
    outline: Outline,
    fuse: bool = False,
    rules: tuple[Rule, ...] = (),
    context: Context | None = None,
    sees_through_lets: bool = False,
) -> Measured:
    kernel = _Simplifier(outline, fuse, rules, context or Context(), sees_through_lets).run()
    return Measured(without_unused_lets(kernel), outline)
