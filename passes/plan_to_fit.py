"""plan-to-fit, the default optimiser: the cheapest plan that fits the budget, or else the one with the lowest peak.

If a plan fits, and the budget kept little from it, that plan is the result. Otherwise it plans at one limit after
another, each just below the last result's peak, until three in a row are no better than the best. A plan's choices
rest on estimates, so a tighter one can be cheaper. The limits start from a round number of registers and not from the
budget, so that a larger budget sees the same plans as a smaller one.

Unlike `plan` it may raise the overhead, but only to lower the peak of a kernel that is over its budget.
"""

from __future__ import annotations

from math import inf

from jitir.analysis.measure import Measured
from jitir.analysis.registers import rounded_up
from jitir.collector import collector_paused
from jitir.ir.kernel import Kernel
from jitir.passes.base import Attempt, Context, best_attempt, define_pass
from jitir.passes.plan import attempts_within, plan
from jitir.passes.rematerialize import is_affordable, recomputed, remark_if_over
from jitir.passes.shorten_scopes import shortened
from jitir.passes.unroll import GROWTH, size_limit

_ROUND = 16  # Registers.
_PATIENCE = 3
_LITTLE = 0.05  # Of the overhead. A search takes several times as long as one plan, so a smaller loss is accepted.


@define_pass("plan-to-fit", keeps_cost=False, options=plan.options)
@collector_paused()
def plan_to_fit(kernel: Kernel, context: Context, growth: float = GROWTH, partition: bool | None = None) -> Kernel:
    """Plan under the budget even if the input is over it. If nothing fits, reach the lowest peak."""
    if kernel.target.compiler:  # That compiler allocates the registers, and `fit` asks it.
        return plan.rewrite(kernel, context, growth, partition)  # type: ignore[no-any-return]
    before = context.measure(kernel)
    result, draft = _Search(before, context, size_limit(before, growth), partition).run()
    remark_if_over(result, draft)
    return context.accept(result, draft)


class _Search:
    def __init__(self, before: Measured, context: Context, max_size: float, partition: bool | None) -> None:
        self._partition = partition
        self._before, self._context, self._max_size = before, context, max_size
        self._target = before.kernel.target
        self._budget, self._unit = self._target.budget, self._target.register_bytes
        self._best, self._plans = (before, context.draft()), dict[tuple[Measured, int], Attempt]()

    def run(self) -> Attempt:
        before, shortening = self._before, self._context.draft()
        first = self._plan(before, self._rounded(self._budget), self._context.draft())
        might_gain = sum(first[1].crowded_out.values()) > _LITTLE * first[0].overhead
        if might_gain or first[0].excess(self._budget):
            source = shortened(before, shortening)
            self._offer((source, shortening))
            if source.excess(self._budget):
                self._offer(recomputed(source, self._budget, shortening))
            self._descend(source, shortening, self._budget)
            if excess := self._excess(self._best[0]):  # All may as well use the registers that the peak takes.
                self._offer(recomputed(source, self._budget + excess, shortening))
                self._descend(source, shortening, self._budget + excess)
        else:
            self._offer(first)
        if self._best[0] is before:
            self._best[1].remarks += [remark for remark in first[1].remarks if not remark.done]
            self._best[1].remark("rewrite", before.kernel.name, False, reason="found nothing cheaper")
        return self._best

    def _rounded(self, size: int) -> int:
        """The budget of the next round number of registers."""
        reserved = self._target.reserved * self._unit
        return rounded_up(size + reserved, _ROUND * self._unit) - reserved

    def _descend(self, source: Measured, earlier: Context, budget: int) -> None:
        limit, misses, lowest = self._rounded(budget), 0, inf
        while misses < _PATIENCE and limit >= 0:
            self._offer(attempt := self._plan(source, limit, earlier))
            result, best = attempt[0], self._best[0]
            is_on_the_way = result.peak < lowest and (result.overhead < best.overhead or best.excess(self._budget))
            # A plan that misses its limit says little of lower ones, so go on to the next round number.
            is_near = limit > self._rounded(budget) - _ROUND * self._unit and not best.excess(self._budget)
            is_on_the_way = is_on_the_way or (is_near and result.peak > limit)
            misses = 0 if is_on_the_way or limit > budget or result is best else misses + 1
            lowest = min(lowest, result.peak)
            below_peak = rounded_up(min(result.peak, limit), self._unit) - self._unit
            limit = max(below_peak, self._rounded(limit) - _ROUND * self._unit)

    def _plan(self, source: Measured, limit: int, earlier: Context) -> Attempt:
        if (source, limit) not in self._plans:
            attempts = attempts_within(source, limit, self._context, self._max_size, self._partition)
            result, draft = best_attempt(attempts, limit)
            self._plans[source, limit] = result, earlier.draft(earlier, draft)
        return self._plans[source, limit]

    def _excess(self, result: Measured) -> int:
        return -(-result.excess(self._budget) // self._unit) * self._unit

    def _offer(self, attempt: Attempt) -> None:
        def rank(attempt: Attempt) -> tuple[int, int, float]:
            return self._excess(attempt[0]), -len(attempt[1].granted), attempt[0].overhead

        new, old = attempt[0], self._best[0]
        is_better = rank(attempt) < rank(self._best) or (rank(attempt) == rank(self._best) and new.peak < old.peak)
        if is_better and is_affordable(new, self._before) and (not self._excess(new) or new.peak <= self._before.peak):
            self._best = attempt
