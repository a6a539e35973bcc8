"""A set of rules as a pass. It rewrites operands first, with the first rule that applies, until none does.

    use(x % 8)        Rule("mod-to-mask", x % c, x & (c - 1), when=is_pow2(c))        use(x && 7)

It matches what is written, and applies a rule whether or not that saves anything. It declines if the result would
break the register budget, and raises an error if the rules never come to an end.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import attrs

from jitir.algebra.canonical import Algebra
from jitir.algebra.conditions import ALWAYS, Mask
from jitir.analysis.measure import Measured
from jitir.analysis.outline import Block, Outline
from jitir.analysis.scoped import ScopedMutator
from jitir.errors import UsageError
from jitir.ir.expr import LOADS, Expr, cast
from jitir.ir.kernel import Kernel
from jitir.ir.order import postorder
from jitir.ir.stmt import For, If, Let, Seq, Stmt
from jitir.ir.walk import let_value
from jitir.passes.base import Context, Pass
from jitir.plugins import user_code
from jitir.rules.deciding import Decider
from jitir.rules.matching import Matcher
from jitir.rules.rule import Rule

APPLY = "apply"  # The action of the remark that a rule fired. Its subject is the rule's name.
_STEPS, _STEPS_PER_NODE = 1000, 50


@attrs.frozen(init=False)
class RuleSet(Pass):
    """`RuleSet("name", rules)` is a pass, and can be iterated for its rules."""

    rules: tuple[Rule, ...] = ()

    def __init__(self, name: str, rules: Iterable[Rule]) -> None:
        def rewrite(kernel: Kernel, context: Context) -> Kernel:
            return _applied(self.rules, kernel, context)

        checked = as_rules(rules)
        rewrite.__doc__ = f"Apply {len(checked)} rule{'s' * (len(checked) != 1)}."
        self.__attrs_init__(name, rewrite, keeps_cost=False, rules=checked)

    def __iter__(self) -> Iterator[Rule]:
        return iter(self.rules)


def as_rules(given: Any) -> tuple[Rule, ...]:
    """The rules of a `RuleSet`, a `Rule` or a list of rules, or of one of those that is named `module:name`."""
    found = user_code(given, f"cannot load the rules {given}") if isinstance(given, str) else given
    rules = tuple(found) if isinstance(found, Iterable) else (found,)
    if not all(isinstance(rule, Rule) for rule in rules):
        raise UsageError(f"{given} is not a RuleSet, a Rule or a list of rules")
    names = [rule.name for rule in rules]
    if len(set(names)) < len(names):
        raise UsageError(f"two rules are named {max(names, key=names.count)}")
    return rules


def assuming_guard(algebra: Algebra, block: Block) -> AbstractContextManager[None]:
    """Assume what holds inside a block: the condition of its branch, or the bounds of its loop."""
    stmt, mask = block.owner and block.owner.stmt, ALWAYS
    if isinstance(stmt, If) and block.owner and isinstance(cond := algebra.lift(stmt.cond), Mask):
        mask = cond if block is block.owner.blocks[0] else algebra.conditions.negated(cond)
    elif isinstance(stmt, For) and not any(e.summary & LOADS or algebra.data.is_data(e) for e in stmt.exprs):
        init, bound = (cast(stmt.var.type, end) for end in (stmt.init, stmt.bound))
        mask = algebra.lift((stmt.var >= init) & (stmt.var < bound))
    return algebra.assuming(mask)


def _applied(rules: tuple[Rule, ...], kernel: Kernel, context: Context) -> Kernel:
    before, draft = context.measure(kernel), context.draft()
    rewritten = _Rewriter(before.outline, rules, draft).run()
    return kernel if rewritten.body is kernel.body else context.keep_if_fits(before, Measured(rewritten), draft)


class _Rewriter(ScopedMutator):
    def __init__(self, outline: Outline, rules: tuple[Rule, ...], context: Context) -> None:
        super().__init__(outline)
        self.algebra, self.context = outline.algebra(share=False), context
        self.matcher, self.decider = Matcher(rules, self.algebra), Decider(self.algebra)

    def rewrite_block(self, block: Block) -> Seq:
        with assuming_guard(self.algebra, block):
            return super().rewrite_block(block)

    def visit_let(self, let: Let) -> Stmt:
        """Conditions see through a let, though patterns do not."""
        if self.algebra.can_inline(value := self.algebra.lift(let_value(let))):
            self.algebra.inline(let, value)
        return self.generic_visit(let)

    def mutate(self, node: Any) -> Any:
        return self._rewritten(node) if isinstance(node, Expr) else super().mutate(node)

    def _rewritten(self, root: Expr) -> Expr:
        """Without recursion, since a chain of rewrites may be as long as the expression is deep."""
        done: dict[Expr, Expr] = {}
        became: dict[Expr, Expr] = {}
        path: dict[Expr, str] = {root: ""}  # Each node waits for the next, and has the rule that fired on it.
        steps = _STEPS + _STEPS_PER_NODE * len(postorder([root]))
        while path:
            node = next(reversed(path))
            needed = [became[node]] if node in became else node.children
            if (missing := next((each for each in needed if each not in done), None)) is not None:
                if missing in path or steps < 0:
                    raise self._endless(root, path, missing)
                path[missing] = ""
            elif node in became:
                done[path.popitem()[0]] = done[became[node]]
            elif (children := tuple([done[child] for child in node.children])) != node.children:
                became[node] = node.with_children(children)
            elif fired := self._first_result(node):
                path[node], became[node] = fired
                steps -= 1
            else:
                done[path.popitem()[0]] = node
        return done[root]

    def _first_result(self, node: Expr) -> tuple[str, Expr] | None:
        for instance in self.matcher.candidates(node):
            for found in self.matcher.matches(instance.pattern, node, {}):
                if not self.decider.holds(instance.when, found):
                    continue
                if (result := self.matcher.built(instance.result, found, node.type.lanes)) is not node:
                    self.context.remark(APPLY, instance.rule.name, loc=self.place.stmt.loc, value=node)
                    return instance.rule.name, result
        return None

    def _endless(self, root: Expr, path: dict[Expr, str], again: Expr) -> UsageError:
        start = list(path).index(again) if again in path else len(path) // 2
        names = ", ".join(dict.fromkeys(filter(None, list(path.values())[start:])))
        what = f"rewrite {again!r} in a cycle" if again in path else f"never finish rewriting {root!r}"
        return UsageError(f"these rules {what}: {names}", self.place.stmt.loc)
