"""Two plain hoisting passes, shaped as oneDNN's are, with a switch for each hazard of that design."""

import math
from functools import reduce

import attrs

import jitir as j
from jitir.analysis.registers import value_bytes
from jitir.ir.expr import LOADS, TRAPS, cast
from jitir.ir.ops import packed_type
from jitir.ir.order import postorder
from jitir.ir.types import ptr
from jitir.passes import Pass

# These trust the bytes that they charge. That is sound for masks, whose groups do not nest, if each is charged in full.
UNMEASURED = ("masks-charged-in-full", "masks-not-charged", "raw-size-charged", "retry-unmeasured")


@attrs.define
class Level:
    room: float
    lets: list = attrs.Factory(list)
    bound: dict = attrs.Factory(dict)


class Hoister(j.Mutator):
    def __init__(self, fault, room):
        self.fault, self.room = fault, room
        self.levels = []

    def bound(self, value, level, charged=True):
        """A variable for the value, or None if there is no room."""
        if value not in level.bound:
            size = value.type.size if self.fault == "raw-size-charged" else value_bytes(value)
            if charged and size > level.room:
                return None
            level.room -= size * charged
            level.bound[value] = j.Var("hoisted", value.type)
            level.lets.append(j.Let(level.bound[value], value))
        return level.bound[value]


class ExprHoister(Hoister):
    """Moves each invariant expression out of its innermost loop."""

    def __init__(self, fault, room):
        super().__init__(fault, room)
        self.varying = []  # For each open loop, the symbols that it defines.
        self.guarded = []  # And whether the current statement may be skipped in it.

    def is_invariant(self, expr):
        if self.fault == "invariance-uncached":
            children_are = [self.is_invariant(child) for child in expr.children]
            return all(children_are) and expr not in self.varying[-1]
        return self.varying[-1].isdisjoint(postorder([expr]))

    def may_move(self, expr):
        if expr.summary & LOADS and (self.fault != "reassignment-ignored" or expr.summary & TRAPS):
            return False
        safe = not (expr.summary & TRAPS and self.guarded[-1])
        return safe and expr.type is not ptr and self.is_invariant(expr)

    def hoisted(self, expr):
        if not self.levels or not expr.children or expr.is_const or not self.may_move(expr):
            return None
        return self.bound(expr, self.levels[-1])

    def generic_visit(self, node):
        found = self.hoisted(node) if isinstance(node, j.Expr) else None
        return super().generic_visit(node) if found is None else found

    visit_cast = visit_select = visit_ternary = visit_unary = visit_shuffle = visit_load = generic_visit

    def visit_binary(self, node):
        is_sum = node.op is j.Op.ADD and (node.type.is_int or self.fault == "float-sums-regrouped")
        if not (is_sum and self.levels and node.depth < 8) or self.may_move(node):
            return self.generic_visit(node)
        terms = self.terms(node)
        if self.fault == "narrow-terms-added-first":
            terms.sort(key=lambda term: term.type.bits)
        else:
            terms = [cast(node.type.x(term.type.lanes), term) for term in terms]
        outer, inner = ([term for term in terms if self.may_move(term) is moves] for moves in (True, False))
        if len(outer) < 2:
            return self.generic_visit(node)
        return cast(node.type, reduce(lambda a, b: a + b, map(self.mutate, [sum(outer[1:], outer[0]), *inner])))

    def terms(self, total):
        def is_like(part):
            return isinstance(part, j.Binary) and part.op is j.Op.ADD and part.type is total.type

        return [term for part in total.children for term in (self.terms(part) if is_like(part) else [part])]

    def visit_store(self, store):
        new = self.generic_visit(store)
        if new.value is not store.value and self.fault == "store-loses-mask":
            return j.Store(new.buffer, new.offset, new.value, new.type, new.stride)
        if new.value is not store.value and self.fault == "store-loses-fill":
            return j.Store(new.buffer, new.offset, new.value, new.type, new.stride, new.mask)
        return new

    def visit_for(self, loop):
        loop = loop.with_exprs([self.mutate(expr) for expr in loop.exprs])
        inside = list(j.statements(loop))
        if self.fault == "staying-let-counts-as-invariant":
            inside = [stmt for stmt in inside if not (isinstance(stmt, j.Let) and stmt.var.type.is_bool)]
        level, may_be_empty = Level(self.room), not j.Ranges().trips(loop).lo
        self.levels.append(level)
        self.varying.append({stmt.binds for stmt in inside})
        self.guarded.append(may_be_empty and self.fault != "empty-loop-ignored")
        self.forget()
        body = self.mutate(loop.body)
        self.forget()
        if not (self.fault == "loop-stack-unpopped" and body is loop.body):
            del self.levels[-1], self.varying[-1], self.guarded[-1]
        return j.Seq([*level.lets, loop.with_blocks([body])])

    def visit_if(self, branch):
        outer = self.guarded
        self.guarded = [guarded or self.fault != "guard-ignored" for guarded in outer]
        self.forget()
        branch = self.generic_visit(branch)
        self.forget()
        self.guarded = outer
        return branch

    visit_switch = visit_if


class MaskHoister(Hoister):
    """Moves the masks of sends, packed, out of the outermost groups."""

    def __init__(self, fault, room):
        super().__init__(fault, room)
        self.tables = {}

    def visit_stmt_group(self, group):
        if self.levels:
            return self.generic_visit(group)
        level = Level(self.room)
        if self.fault == "mask-table-outlives-group":
            level = self.tables.setdefault(group.label, level)
        self.defined = {stmt.binds for stmt in j.statements(group)}
        self.levels.append(level)
        group = self.generic_visit(group)
        return j.Seq([*self.levels.pop().lets, group])

    def visit_send(self, send):
        mask = send.mask
        if not self.levels or mask is None or mask.summary & (LOADS | TRAPS) or self.defined & set(j.free_vars(mask)):
            return send
        packed = j.Cast(packed_type(mask.type.lanes), mask)
        var = self.bound(packed, self.levels[-1], charged=self.fault != "masks-not-charged")
        return send if var is None else attrs.evolve(send, mask=j.Cast(mask.type, var))


def hoisting(hoister, fault=None):
    """It hoists everything, and if that is over the budget it tries again within the bytes that are free."""

    def rewrite(kernel, context):
        if hoister is MaskHoister and "packed-mask" in kernel.target.lacks:
            return kernel
        peak = j.peak_bytes(kernel)
        limit = max(kernel.target.budget, peak)
        result = hoister(fault, math.inf).mutate(kernel)
        if result is kernel or j.peak_bytes(result) <= limit:
            return result
        result = hoister(fault, limit - peak).mutate(kernel)
        return result if fault in UNMEASURED or j.peak_bytes(result) <= limit else kernel

    return Pass(fault or hoister.__name__, rewrite, keeps_cost=False)


SOUND = [hoisting(ExprHoister), hoisting(MaskHoister), hoisting(MaskHoister, "masks-charged-in-full")]
FAULTS = {
    fault: (hoisting(hoister, fault), kind)
    for fault, hoister, kind in [
        ("store-loses-mask", ExprHoister, "behaviour"),
        ("store-loses-fill", ExprHoister, "behaviour"),
        ("float-sums-regrouped", ExprHoister, "behaviour"),
        ("narrow-terms-added-first", ExprHoister, "behaviour"),
        ("guard-ignored", ExprHoister, "behaviour"),
        ("empty-loop-ignored", ExprHoister, "behaviour"),
        ("masks-not-charged", MaskHoister, "budget"),
        ("retry-unmeasured", ExprHoister, "budget"),
        ("raw-size-charged", MaskHoister, "budget"),
        ("loop-stack-unpopped", ExprHoister, "invalid"),
        ("staying-let-counts-as-invariant", ExprHoister, "invalid or crash"),
        ("reassignment-ignored", ExprHoister, "behaviour"),
        ("mask-table-outlives-group", MaskHoister, "invalid or crash"),
        ("invariance-uncached", ExprHoister, "hang"),
    ]
}
