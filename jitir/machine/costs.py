"""The cost model: instructions that a thread spends on addresses, masks and loop control."""

from __future__ import annotations

from itertools import groupby
from math import gcd
from typing import Any

from jitir.ir.expr import (
    LOADS,
    Apply,
    Binary,
    Cast,
    Expr,
    Header,
    Imm,
    Load,
    Select,
    Shuffle,
    Ternary,
    Unary,
    Var,
    span,
)
from jitir.ir.intrinsics import function_named
from jitir.ir.ops import COMPARES, DIVISIONS, Op, is_pack, is_unpack
from jitir.ir.order import settle_operands
from jitir.ir.stmt import Alloc, Call, For, If, Let, Send, Stmt, StmtGroup, Store, Switch, While
from jitir.ir.target import Target, XeHPC
from jitir.ir.types import Type, ptr, s32, u32
from jitir.limits import SHALLOW
from jitir.values.data import DataFlow
from jitir.values.intervals import is_power_of_two

_ADD, _SUB, _MUL = Op.ADD, Op.SUB, Op.MUL  # A member of an enum is slow to look up.
_HUGE = 1e30  # A shared DAG counts as a tree, which can outgrow a float.


def is_short(value: int) -> bool:
    """Whether it fits the 16-bit immediate of a multiply or of a three-source instruction."""
    return -(1 << 15) <= value < 1 << 16


def constant_lanes(expr: Expr) -> list[int] | None:
    """The lanes of a constant made of integer immediates, in one or two steps."""
    if not expr.is_const or expr.type.is_float:
        return None
    if isinstance(expr, Imm):
        return [expr.bits]
    if expr.depth > 4:
        return None
    parts = [constant_lanes(child) for child in expr.children]
    if None in parts:
        return None
    lanes = [expr.type.wrap(lane) for part in parts for lane in part or ()]
    return [lanes[at] for at in expr.indices] if isinstance(expr, Shuffle) else lanes * (expr.type.lanes // len(lanes))


def is_computed(node: Any) -> bool:
    """Whether an instruction makes the value, and so can put it straight where it is wanted."""
    if node.__class__ is Binary:
        return True
    while (node.__class__ is Cast and node.is_const) or (node.__class__ is Unary and node.type.is_bool):
        node = node.a
    if node.__class__ is Shuffle:
        return not node.is_broadcast and node.type.lanes > 1
    return node.__class__ in (Binary, Ternary, Select, Cast, Apply) or (node.__class__ is Var and node.type.is_bool)


def _immediate(node: Expr) -> int | None:
    """The value of an operand that an instruction can hold itself."""
    if node.__class__ is Imm:
        return node.bits
    lanes = None if node.summary or is_computed(node) else constant_lanes(node)
    return lanes[0] if lanes else None


def _is_compare_chain(node: Expr) -> bool:
    pending, budget = [node], 64
    while pending and budget:
        node, budget = pending.pop(), budget - 1
        if not isinstance(node, Binary) or (node.op is not Op.AND and node.op not in COMPARES):
            return False
        pending += node.children if node.op is Op.AND else ()
    return True


class CostModel:
    """Prices nodes for a target. Work on tensor data is free, and so are sends and calls themselves."""

    # Estimates for code that is not written yet.
    copied_header = 2.5  # To start a header from a copy of another.
    fixed_fields = 4  # The fields of a 2D header that no send changes.
    ramp = 3  # A constant vector of offsets.

    def __init__(self, target: Target, data: DataFlow | None = None) -> None:
        self.target, self.prices = target, target.prices
        # There, a store to the header of a load that is under way takes three moves first, unless it adds in place.
        self.header_hazard = target.name == XeHPC.name
        self.data = data or DataFlow(())
        self._own: dict[Expr, int] = {}
        self._total: dict[Expr, float] = {}

    def issues(self, size: int) -> int:
        """Instructions to cover so many bytes, at two registers each."""
        return -(-size // (2 * self.target.grf_bytes))

    def move(self, type_: Type) -> int:
        in_halves = type_.bits == 64 and type_.lanes > 1 and not self.target.native_int64
        return self.issues(type_.size) * (1 + in_halves)

    def step(self, type_: Type) -> int:
        """Instructions to add a small constant to a value."""
        emulated = type_.bits == 64 and not self.target.native_int64
        return self.issues(type_.size) * (3 + (type_.lanes > 1) if emulated else 1)

    def own(self, node: Expr) -> int:
        """The instructions of one node, once its operands are ready."""
        if node.summary & self.data.suspect and self.data.is_pinned(node):
            return 0
        if node.__class__ is Binary:
            return self._binary(node)
        if not node.children:
            return int(node.__class__ is Var and node.type.is_bool)  # A mask in a let is unpacked at each use.
        if node not in self._own:
            self._own[node] = self._priced(node)
        return self._own[node]

    def expr(self, node: Any) -> float:
        """The instructions of a whole expression. A shared operand counts each time that it occurs."""
        total = self._total
        if node in total:
            return total[node]
        if node.depth > SHALLOW:
            settle_operands(node, total, self.expr)
        if node.__class__ is Binary and not node.summary & self.data.suspect:  # The commonest node, spelled out.
            a, b = node.children
            cost: float = self._binary(node) + (total[a] if a in total else self.expr(a))
            if b.__class__ is not Imm:
                cost += total[b] if b in total else self.expr(b)
        else:
            cost = self.own(node)
            for child in node.children:
                cost += total[child] if child in total else self.expr(child)
        cost = total[node] = cost if cost < _HUGE else _HUGE
        return cost

    def statement(self, stmt: Stmt, exprs: tuple[Expr, ...]) -> tuple[float, float]:
        """The instructions of a statement itself each time that it is reached, and for a loop on each trip."""
        cost, total = 0.0, self._total
        for expr in exprs:
            cost += total[expr] if expr in total else self.expr(expr)
        if isinstance(stmt, (Call, Send)):
            return cost, 0
        if isinstance(stmt, Store):
            if not self.data.holds_data(stmt.buffer):
                value, copy = total[stmt.value], 0 if is_computed(stmt.value) else self.move(stmt.type)
                repeats = -(-self._region(stmt) // self.issues(stmt.type.size))
                cost += self._realigned(stmt) + repeats * (value + copy) - value
        elif isinstance(stmt, Let):
            ready = isinstance(stmt.value, Var) or (is_computed(stmt.value) and not self.data.is_pinned(stmt.value))
            cost += (0 if ready else self.move(stmt.var.type)) + stmt.var.type.is_bool
        elif isinstance(stmt, For):
            dynamic = not (stmt.init.is_const and stmt.bound.is_const)
            return cost + 1 + 2 * dynamic, self.prices.loop_control + dynamic
        elif isinstance(stmt, While):
            return cost + self.prices.branch, cost + self.prices.branch
        elif isinstance(stmt, If):
            cost += self.prices.branch + bool(stmt.otherwise.stmts)
        elif isinstance(stmt, Switch):
            cost += 1 + self.prices.branch * len(stmt.cases)
        return cost, 0

    def bound_check(self, lanes: int, two_sided: bool, needs_operand: bool) -> float:
        """An estimate for one test in a chain of compares. Its operand takes an add, or else registers."""
        return (1 + max(two_sided, needs_operand / 2)) * self.issues(s32.size * lanes)

    def other_check(self, test: Expr) -> float:
        """An estimate for a mask that is no bound, in a chain of compares."""
        return self.prices.mask_logic + min(int(self.expr(test)), 4)

    def _realigned(self, store: Store) -> int:
        """A vector operand is copied first unless it starts at the same place in its register as the result."""
        if store.type.lanes == 1 or not store.value.summary & LOADS or not isinstance(store.value, Binary | Ternary):
            return 0
        loads = [each for each in store.value.children if isinstance(each, Load) and each.type.lanes > 1]
        return sum(self._start(load) != self._start(store) for load in loads)

    def _start(self, access: Load | Store) -> int:
        return access.offset.bits % self.target.grf_bytes if isinstance(access.offset, Imm) else 0

    def _region(self, access: Load | Store) -> int:
        return self.issues(self._start(access) + span(access.type, access.stride))

    def _priced(self, node: Any) -> int:
        kind = node.__class__
        if kind is Ternary:
            return self._ternary(node)
        if kind is Cast:
            to, source = node.type, node.a.type
            if is_pack(to, source) or is_unpack(to, source):
                return 1 + (node.a.__class__ is Unary)
            if source.is_bool and not to.is_bool:
                return 2 * self.issues(to.size)  # A one and a zero, each moved under the mask.
            relabels = source is not ptr and to.bits == source.bits and is_computed(node.a)
            return 0 if relabels or node.is_const else self.move(to)
        if kind is Shuffle and is_computed(node):
            return self._vector(node)
        if kind is Select:
            return self.move(node.type) * (2 if node.type.bits == 64 else 1)
        if kind is Apply:
            cost = function_named(node.name).cost
            return cost(node.options) if callable(cost) else cost
        if kind is Header:
            return sum(self.move(field.type) for field in node.fields if not is_computed(field))
        if kind is Load:
            return max(self._region(node) - self.issues(node.type.size), 0)
        return 0

    def _vector(self, node: Shuffle) -> int:
        lanes = constant_lanes(node)
        if lanes is None:
            return sum(not is_computed(part) for part, _ in node.sources())
        if node.type.is_bool:
            return 1
        least, most = min(lanes), max(lanes)
        spacing = 1 if most - least < 16 else gcd(*(lane - least for lane in lanes))
        runs = [len(list(run)) for _, run in groupby(lanes)]
        is_packed = node.type.bits <= 32 and len(lanes) in (8, 16) and min(runs) < 8
        if not is_packed or most - least >= 16 * spacing or spacing >= 1 << 15:
            in_halves = node.type.bits == 64 and not self.target.native_int64
            return sum(run.bit_count() for run in runs) * (1 + in_halves)
        # An immediate holds eight nibbles. One more instruction scales or shifts them, and another does both.
        in_reach = least % spacing == 0 and (
            0 <= least <= most < 16 * spacing or -8 * spacing <= least <= most < 8 * spacing
        )
        return len(lanes) // 8 + 1 + (spacing > 1 and not in_reach)

    def _ternary(self, node: Ternary) -> int:
        first, *factors = (_immediate(operand) for operand in node.children)
        has_short_factor = any(
            operand.type.bits <= 16 or (value is not None and is_short(value))
            for operand, value in zip(node.children[1:], factors)
        )
        if node.type.bits != 32 or not (has_short_factor or node.op is Op.ADD3):
            whole = node.expanded()
            return self.own(whole) + self.own(whole.b)
        too_long = sum(value is not None and not is_short(value) for value in factors)
        return self.issues(node.type.size) + too_long + (first is not None and not -(1 << 15) <= first < 1 << 15)

    def _binary(self, node: Binary) -> int:
        op, type_ = node.op, node.type
        if type_ is s32 and (op is _ADD or op is _SUB):
            return 1
        a, b = node.a, node.b
        if type_.is_bool and op in COMPARES:
            return self.issues(node.operand_type.size)
        if type_.is_bool:
            return 0 if _is_compare_chain(node) else self.prices.mask_logic
        issues = 1 if type_.lanes == 1 else self.issues(type_.size)
        if op is _MUL:
            factor = None if a.summary else _immediate(a)
            factor = _immediate(b) if factor is None else factor
            simple = factor is not None and (is_short(factor) or is_power_of_two(factor))
            if type_.bits == 64:
                is_shift = factor is not None and is_power_of_two(factor) and self.target.native_int64
                return issues * (self.prices.short_multiply if is_shift else self.prices.wide_multiply)
            simple = simple or min(a.type.bits, b.type.bits) <= 16 or type_.is_float
            return issues * (self.prices.short_multiply if simple else self.prices.multiply)
        if op in DIVISIONS:
            divisor = _immediate(b)
            if divisor is None:
                return self.prices.divide * type_.lanes
            divide = issues if is_power_of_two(divisor) else self.prices.divide_by_constant * type_.lanes
            return divide + issues * (op is Op.DIV_UP)
        return self._wide_add(type_, a, b) if type_.bits == 64 and type_.is_int else issues

    def _wide_add(self, type_: Type, a: Expr, b: Expr) -> int:
        issues, values = self.issues(type_.size), (_immediate(a), _immediate(b))
        held = [operand for operand, value in zip((a, b), values) if value is None]
        narrow = [operand for operand in held if operand.type.bits < 64]
        long_immediate = any(value is not None and not s32.lo <= value <= u32.hi for value in values)
        # Narrow lanes that lie side by side must first be spread out to 64 bits.
        spreads = any(
            x.type.lanes > 1 and not x.is_const and not (isinstance(x, Shuffle) and x.is_broadcast) for x in narrow
        )
        if self.target.native_int64:
            return issues * (1 + spreads) + long_immediate
        extends_sign, both_wide = any(x.type.signed for x in narrow), len(held) - len(narrow) == 2
        return self.step(type_) + issues * (2 * extends_sign + both_wide + spreads) + 2 * long_immediate


def takes_code(stmt: Stmt) -> bool:
    """Whether a statement counts towards the size of a kernel."""
    return not isinstance(stmt, (Alloc, StmtGroup))
