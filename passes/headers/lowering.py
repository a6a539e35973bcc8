"""lower-headers: gives each send a header in a buffer, and keeps headers from send to send where that pays.

    for i {                                   alloc h
      load(src, @header[h](p + i * 64))       h = p - 64
    }                                         for i {
                                                h = h + 64
                                                load(src, h)

`streams` and `chains` propose headers to keep, with what each would save. The budget takes those that fit, and
`writer` writes the stores. Kept headers and lets want the same registers: see `lowered_with_lets`.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from math import inf

import attrs

from jitir.algebra.canonical import Algebra
from jitir.algebra.polynomials import Poly
from jitir.analysis.measure import Measured
from jitir.analysis.nesting import AllocNesting
from jitir.analysis.outline import Outline
from jitir.analysis.registers import nested_ends, pressure, scopes
from jitir.ir.kernel import Kernel
from jitir.ir.stmt import Send
from jitir.ir.types import Type
from jitir.passes.base import Context, define_pass
from jitir.passes.budget import Budget, Candidate
from jitir.passes.headers.chains import Chains
from jitir.passes.headers.kept import Option, header_bytes, span_of
from jitir.passes.headers.pairs import Pairer
from jitir.passes.headers.requests import Request, requests_of
from jitir.passes.headers.stalls import sends_in_flight
from jitir.passes.headers.streams import Streams
from jitir.passes.headers.writer import HeaderWriter, Layout
from jitir.passes.place_lets import Placement, place_lets
from jitir.passes.rescale_counters import rescale_counters, rescaled
from jitir.passes.share_divisions import share_divisions, with_divisions_shared
from jitir.text.names import FreshNames
from jitir.values.intervals import is_power_of_two

_ATTEMPTS = 3
_A_LITTLE = 1.05
_MAX_OUTLIVING = 8
_SPARE = 32  # Bytes, for each such header. The lets have not been counted yet.


@define_pass("lower-headers", keeps_budget=False, keeps_cost=False)
def lower_headers(kernel: Kernel, context: Context) -> Kernel:
    """Store each computed header in a buffer, and keep and step headers as far as the budget allows."""
    before = context.measure(kernel)
    return HeaderPlan(before.outline, before.outline.algebra(fuse=True)).lowered(before.limit, context)


class HeaderPlan:
    """The headers that could be kept. `reuse` allows sharing them, and `carry` stepping them through loops."""

    def __init__(self, outline: Outline, algebra: Algebra, reuse: bool = True, carry: bool = True) -> None:
        self.outline, self.algebra, self.carry, target = outline, algebra, carry, outline.kernel.target
        self.requests = requests_of(outline, algebra)
        self._options: dict[Candidate, Option] = {}
        sends = [request for request in self.requests.values() if request.fields]
        self._own = {send: header_bytes(send.fields[-1].end, target) for send in sends}
        held = scopes(outline)
        self._nesting, self._held = AllocNesting(outline, held), pressure(held, len(outline.places))
        for send, size in self._own.items():
            self._held[send.at] += size
        in_flight = sends_in_flight(outline.root, self.requests, algebra.data)
        self._in_flight, self._pairer, self._reuse = in_flight, Pairer(algebra, in_flight), reuse
        algebra.writer.expect(value for send in sends for value in send.values)
        choices = [
            *Chains(algebra, in_flight, self._pairer, reuse).choices(
                [send for send in sends if send.send.message.is_2d]
            ),
            *Streams(algebra, in_flight, reuse, carry).choices([send for send in sends if not send.send.message.is_2d]),
        ]
        # Scopes close last in, first out, so a header is held until those that open inside it have closed.
        spans = {choice: span_of(choice.sends[0], choice.sends[-1]) for choice in choices}
        ordered = sorted(choices, key=lambda choice: (spans[choice][0], -spans[choice][1]))
        ends, fresh = dict(zip(ordered, nested_ends([spans[choice] for choice in ordered]))), FreshNames(())
        for choice in choices:
            first, count = choice.sends[0], len(choice.sends)
            name, span = fresh(first.name), (spans[choice][0], ends[choice])
            for option in choice.options:
                detail = f"{len(option.headers)} kept for {count} {'like sends' if count > 1 else 'send'}"
                candidate = Candidate("reuse header", name, option.saves, option.held_bytes(target), *span)
                candidate.loc, candidate.detail, candidate.changes = first.send.loc, detail, self._changes(option)
                self._options[candidate] = option

    def _changes(self, option: Option) -> Counter[int]:
        """A send that reads a kept header needs none of its own. Values set apart need a buffer for a while."""
        sizes = Counter[int]()
        for kept in option.headers:
            for update in kept.updates:
                if update.apart:
                    sizes.update(dict.fromkeys(range(update.send.at, max(s.at for s in update.readers) + 1), kept.size))
                for send in update.readers:
                    if send not in kept.copied:
                        sizes[send.at] -= self._own[send]
        return sizes

    @property
    def has_choices(self) -> bool:
        return bool(self._options)

    def lowered(self, limit: int, context: Context, lets: Sequence[Candidate] = ()) -> Kernel:
        """The headers compete with `lets`, which are only counted here: a later stage places them."""
        budget, layout = (
            Budget(self.outline, limit, context, self._held),
            Layout({}, [], [], self._in_flight, False, {}),
        )
        for candidate in budget.choose([*self._options, *lets]):
            if candidate in self._options:
                candidate.remark(context, True)
                layout.names.update(dict.fromkeys(self._options[candidate].headers, candidate.name))
        for candidate, reason in budget.refusals():
            if candidate.value is None:
                candidate.remark(context, False, reason)
        if self._reuse:
            self._pair(layout, budget, context)
            if self.algebra.costs.header_hazard:
                size, last = 2 * max(self._own.values(), default=0), len(self.outline.places) - 1
                layout = layout._replace(recycles=budget.take(Candidate("recycle", "headers", 0, size, 0, last)))
            self._outlive(layout, budget)
        fresh = self.outline.fresh_names()
        return HeaderWriter(self.outline, self.algebra, self.requests, layout, fresh, self._nesting, self.carry).run()

    def _pair(self, layout: Layout, budget: Budget, context: Context) -> None:
        """A pair holds both headers for as long as either is needed, and its patterns too."""
        pairs, patterns = self._pairer.best(list(layout.names))
        grf_bytes = self.outline.kernel.target.grf_bytes
        for pair in pairs:
            a, b = pair.first, pair.second
            new = [each for each in patterns if each and each in pair.gains and each not in layout.patterns]
            name, span = f"{layout.names[a]}+{layout.names[b]}", (min(a.start, b.start), max(a.end, b.end))
            for wanted in (new, []):
                size = grf_bytes * (2 * len(wanted) + ((a.start, a.end) != (b.start, b.end)))
                saves = sum(gain for each, gain in pair.gains.items() if not each or each in wanted + layout.patterns)
                candidate = Candidate("pair headers", name, saves, size, *span, loc=a.updates[0].send.send.loc)
                if saves > 1 and budget.take(candidate):
                    candidate.remark(context, True)
                    layout.pairs.append(pair)
                    layout.patterns.extend(wanted)
                    break

    def _outlive(self, layout: Layout, budget: Budget) -> None:
        """Where registers are to spare, a header may outlive its sends, for others to start from."""
        kept = {update.send: header for header in layout.names for update in header.updates}
        starts = [
            send
            for send in self._own
            if send.send.message.is_2d and send.path[0] is self.outline.root
            if (kept[send].updates[0].send is send if send in kept else send.block is self.outline.root)
        ]
        for send in starts[:_MAX_OUTLIVING] if starts[1:] else ():
            last = len(self.outline.places) - 1
            if budget.take(Candidate("keep", f"header {send.at}", 0, self._own[send] + _SPARE, 0, last)):
                layout.outliving[send] = last
        firsts: dict[tuple[Poly, Type], Request] = {}
        ends: dict[Request, int] = {}
        for send in self._own:
            for field, value in () if send.send.message.is_2d else zip(send.fields, send.values):
                first = firsts.setdefault((value.poly, field.type), send)
                if first is not send and first not in kept and first.block is self.outline.root:
                    ends[first] = span_of(send, send)[1]
        for send, end in ends.items():
            if budget.take(Candidate("keep", f"header {send.at}", 0, self._own[send] + _SPARE, send.at, end)):
                layout.outliving[send] = end

    def before_lowering(self, lets: Sequence[Candidate], lowered: Outline) -> list[Candidate]:
        """Lets of a lowered kernel, each with the statements here that it spans. Both have the same sends."""
        theirs = [place.at for place in lowered.places if isinstance(place.stmt, Send)]
        ours = [place.at for place in self.requests]
        spans = [(let, bisect_left(theirs, let.start), bisect_right(theirs, let.end) - 1) for let in lets]
        return [attrs.evolve(let, start=ours[first], end=ours[last]) for let, first, last in spans if first <= last]


def lowered_with_lets(
    plan: HeaderPlan, limit: int, context: Context, max_size: float = inf
) -> Iterator[tuple[Placement, Context]]:
    """Which lets are wanted is known only once the headers are written. So headers choose first. If lets are then
    refused, both go to one budget, and the kernel is lowered again with the headers that won."""
    lets, reserve = list[Candidate](), 0
    for _ in range(_ATTEMPTS):
        draft = context.draft(context)
        kernel = draft.stage(lower_headers.name, plan.lowered(limit - reserve, draft, lets))
        if plan.carry:
            kernel = draft.stage(rescale_counters.name, rescaled(kernel, draft))
        lowered = plan.outline.rewritten(kernel)
        if any(not is_power_of_two(divisor) for _, divisor in plan.algebra.conditions.quotients.values()):
            lowered = lowered.rewritten(draft.stage(share_divisions.name, with_divisions_shared(lowered)))
        placed = place_lets(lowered, limit, draft, inlined=plan.algebra.inlined_lets())
        yield placed, draft
        if not plan.has_choices:
            return
        if placed.wanted and not lets:
            lets = plan.before_lowering(placed.wanted, lowered)
        elif excess := _excess(placed.result, limit, max_size):
            reserve += excess
        else:
            return


def _excess(result: Measured, limit: int, max_size: float) -> int:
    """The bytes to withhold from the headers. Each takes stores to set up, so fewer also make less code."""
    if max_size < result.size < max_size * _A_LITTLE:
        return abs(limit - result.peak) + result.kernel.target.grf_bytes
    return result.excess(limit)
