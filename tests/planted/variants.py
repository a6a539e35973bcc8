"""Variants of hoist-exprs with one fault each, made as a user would: by subclassing the public classes."""

import attrs

import jitir as j
from jitir.algebra.conditions import Conditions, Mask
from jitir.passes import Pass, SumOrderer, place_lets


def hoisting(name, algebra=j.Algebra, conditions=Conditions, orderer=SumOrderer, ranges=j.Ranges, measures=True):
    def rewrite(kernel, context):
        before = j.Measured(kernel)
        made = algebra(ranges.of_kernel(kernel), before.outline.costs)
        made.conditions = conditions(made.polys, made.writer)
        ordered = j.Outline(orderer(before.outline, made).run())
        ordered.ranges = ranges.of_kernel(ordered.kernel)
        result = place_lets(ordered, before.limit, context).result
        return kernel if measures and result.excess(before.limit) else result.kernel

    return Pass(name, rewrite, keeps_cost=not measures, keeps_budget=measures)


class WideningIsNoBarrier(j.Algebra):
    def converted(self, expr, to):
        return self.lift(expr)


class DivisionIgnoresWrap(j.Algebra):
    def exact_as(self, expr, to):
        return self.converted(expr, to)


class DivisionTruncates(j.Algebra):
    def divided(self, value, divisor, op=j.Op.DIV):
        if value.is_const and op is j.Op.DIV:
            return self.polys.constant(int(value.const / divisor))
        return super().divided(value, divisor, op)


class LoadsAreInlined(j.Algebra):
    def can_inline(self, value):
        return not isinstance(value, j.Expr)


class LastTripIsLost(j.Algebra):
    def induction(self, loop):
        found = super().induction(loop)
        return found._replace(trips=1) if found.trips == 2 else found


class NotIsOffByOne(Conditions):
    def negated(self, mask):
        return Mask(cond._replace(lo=cond.lo and cond.lo - 1) for cond in super().negated(mask))


class UnsignedCheckIsShort(Conditions):
    def write(self, mask, lanes):
        shorter = (c._replace(hi=c.hi - 1) if None not in (c.lo, c.hi) and c.lo < c.hi else c for c in mask)
        return super().write(Mask(shorter), lanes)


class GuardOutlivesItsArm(SumOrderer):
    def branch(self, stmt, guards):
        return super().branch(stmt, guards[:1] * len(guards))


class MasksAreDropped(SumOrderer):
    def without_idle_mask(self, stmt):
        return attrs.evolve(stmt, mask=None) if stmt.mask is not None and stmt.mask.is_const else stmt


class EmptyBlockIsUnhandled(SumOrderer):
    def arm(self, block, guard):
        block.places[0]
        return super().arm(block, guard)


class NothingFails(j.Ranges):
    def may_fail(self, expr):
        return False


class CounterRangeIsShort(j.Ranges):
    def define(self, stmt):
        is_counter = isinstance(stmt, j.For) and stmt.bound.is_const
        super().define(attrs.evolve(stmt, bound=stmt.bound - 1) if is_counter else stmt)


_WRONG = {
    "widening-is-no-barrier": {"algebra": WideningIsNoBarrier},
    "division-ignores-wrap": {"algebra": DivisionIgnoresWrap},
    "division-truncates": {"algebra": DivisionTruncates},
    "load-moves-across-store": {"algebra": LoadsAreInlined},
    "last-trip-is-lost": {"algebra": LastTripIsLost},
    "not-is-off-by-one": {"conditions": NotIsOffByOne},
    "unsigned-check-short": {"conditions": UnsignedCheckIsShort},
    "guard-outlives-branch": {"orderer": GuardOutlivesItsArm},
    "false-mask-dropped": {"orderer": MasksAreDropped},
    "division-leaves-guard": {"ranges": NothingFails},
    "counter-range-short": {"ranges": CounterRangeIsShort},
}
SOUND = hoisting("variant")
FAULTS = {name: (hoisting(name, **parts), "behaviour") for name, parts in _WRONG.items()} | {
    "dearer-result-kept": (hoisting("dearer-result-kept", measures=False), "cost"),
    "empty-arm-unhandled": (hoisting("empty-arm-unhandled", orderer=EmptyBlockIsUnhandled), "crash"),
}
