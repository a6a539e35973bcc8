"""The verifier of oneDNN's forms: which rule of its back end a statement or an operation breaks."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from jitir.analysis.outline import Outline
from jitir.analysis.reads import Writes
from jitir.ir.expr import (
    LOADS,
    Binary,
    Cast,
    Expr,
    Imm,
    Load,
    Ptr,
    Select,
    Shuffle,
    Space,
    Ternary,
    Unary,
    Var,
    buffer_of,
    offset_of,
    span,
)
from jitir.ir.kernel import Kernel
from jitir.ir.ops import COMPARES, SHIFTS, Op, is_pack, is_unpack
from jitir.ir.order import postorder
from jitir.ir.stmt import For, If, Let, Send, Stmt, Store, Switch, While
from jitir.ir.types import Type, ptr, s16, s32, u16, u32
from jitir.onednn.meaning import meaning, meeting_type, spelling
from jitir.onednn.operands import ALL_BITS, Operands
from jitir.values.intervals import is_power_of_two

RULES = {
    "operator": "the back end has no ||, ^ or div_up",
    "immediate": "an operation has a register operand, which is the first in a shift, min or max",
    "subtraction": "a constant that is subtracted or negated fits s16, or fits s32 and not u16",
    "division": "a division takes a scalar of up to 32 bits and a positive constant",
    "dividend": "a division by other than a power of two is exact only from 0 to 2**31 - 1",
    "mad": "mad has no 64 bits, multiplies a register by 16 bits, and adds a register or a long constant",
    "add3": "add3 has no 64 bits, and only its last operand may be a constant, of 16 bits",
    "select": "a select gives integers, and below 64 bits its true arm is a register",
    "wide": "64 bits are only added and multiplied, and where they are native also shifted and compared",
    "product": "one factor has up to 32 bits, and a long product is not stored to a buffer that it reads",
    "emulated": "emulated 64-bit code has no short or negated registers, narrowing, or masked moves of vectors",
    "negation": "this instruction would lose the sign of a negated register",
    "narrowing": "only a vector is narrowed, it is not widened back, and a broadcast keeps 32 bits",
    "conversion": "oneDNN would compute this in another type, or shift in zeros",
    "span": "an operand spans up to two registers",
    "region": "a region is aligned, and has up to 32 lanes, a power of two, that lie 1, 2 or 4 elements apart",
    "shuffle": "lanes are picked from variables, and a cast or a store adds none",
    "mask-cast": "a mask packs into u16 or u32, unpacks from those, and converts to s16 or s32",
    "scalar-mask": "below SIMD32 a scalar mask has only 16 bits",
    "flag-bits": "each lane reads its own bit of a scalar mask that was unpacked",
    "packed-bits": "the bits beyond the lanes of a packed mask are undefined",
    "mask-and": "&& joins masks of equal lanes, with no negated compare, and none unpacked after a compare",
    "mask-shuffle": "masks are only broadcast or joined in halves of eight, and a constant one is only a guard",
    "mask-let": "a let holds no mask",
    "if": "a branch is an if, whose condition has the lanes of the SIMD width and is not negated",
    "loop": "a loop counts in s32, and runs at least once if its bounds are constant",
    "header": "a header starts on a register, in a buffer of more than 8 bytes",
    "masked-store": "a store's mask has its lanes, and its value can be written under that mask",
    "alias": "a value that only names a load changes with the buffer, and a shuffle is stored lane by lane",
}
FLAG_BITS = 16  # Of a scalar mask below SIMD32.
_ORDERED = frozenset({*SHIFTS, Op.MIN, Op.MAX})
_ON_DATA = frozenset(
    {"operator", "division", "dividend", "conversion", "shuffle", "flag-bits", "scalar-mask", "packed-bits"}
)


class Violation(NamedTuple):
    rule: str
    stmt: Stmt

    def __str__(self) -> str:
        return f"breaks the rule {self.rule} of oneDNN's back end: {RULES[self.rule]}"


def violations(kernel: Kernel | Outline) -> list[Violation]:
    """Each rule that the kernel breaks, with the first statement that does."""
    outline = kernel if isinstance(kernel, Outline) else Outline(kernel)
    rules, found, seen = Rules(outline), dict[str, Stmt](), set[Expr]()
    for place in outline.places:
        stmt = place.stmt
        pending = [e for e in (place.exprs[2:] if stmt.__class__ is Store else place.exprs) if e.type is not ptr]
        for node in pending:
            if node.children and node not in seen:
                seen.add(node)
                pending += () if isinstance(node, Load | Ptr) else spelling(node).children  # An offset is a constant.
                for rule in rules.of_expr(node):
                    found.setdefault(rule, stmt)
        for rule in rules.of_stmt(stmt):
            found.setdefault(rule, stmt)
        if isinstance(stmt, Let):
            rules.operands.define(stmt)
    for stmt in disturbed_aliases(outline, rules.operands):
        found.setdefault("alias", stmt)
    return [Violation(*item) for item in found.items()]


def disturbed_aliases(outline: Outline, operands: Operands) -> list[Let | For]:
    """The lets and loops that only name a load, whose buffer is written while they are in use."""
    found: list[Let | For] = []
    ends: dict[Expr, int] = {}  # An alias is in use for as long as the aliases of it are.
    writes = None
    for place in reversed(outline.places):
        stmt = place.stmt
        if not isinstance(stmt, Let | For):
            continue
        for value in stmt.exprs[isinstance(stmt, For) :]:
            if (buffer := operands.of(value).alias_of) is None:
                continue
            writes = writes or Writes(outline)
            end = place.end if isinstance(stmt, For) else max(writes.last_use(stmt.var, place), ends.get(stmt.var, 0))
            for node in postorder([value]):
                ends[node] = max(ends.get(node, 0), end)
            if value.summary & LOADS and writes.between(buffer, place.at, end):
                found.append(stmt)
    return found[::-1]


class Rules:
    """Judges one operation or statement at a time. Tell `operands` of each let first."""

    def __init__(self, outline: Outline) -> None:
        self.target, self.ranges, self.data = outline.kernel.target, outline.ranges, outline.data
        self.operands = Operands()
        self.of, self.width = self.operands.of, self.operands.width
        self.emulated = not self.target.native_int64

    def of_expr(self, node: Any) -> list[str]:
        spelled: Any = spelling(node)
        check = _EXPR_CHECKS.get(spelled.__class__)
        if check is None:
            return []
        broken = list(check(self, spelled))
        if spelled is node and self._means_something_else(node):
            broken.insert(0, "conversion")
        keeps_bits_apart = spelled.op is Op.AND if spelled.__class__ is Binary else _unpacks(spelled)
        if not keeps_bits_apart:
            broken += self._undefined_bits(spelled.children)
        # Instructions on tensor data are chosen by other parts of the back end, which have forms of their own.
        if broken and self.data.is_data(node):
            return [rule for rule in broken if rule in _ON_DATA]
        return broken

    def of_stmt(self, stmt: Any) -> list[str]:
        check = _STMT_CHECKS.get(stmt.__class__)
        broken = list(check(self, stmt)) if check else []
        return broken if isinstance(stmt, Let) else broken + self._undefined_bits(stmt.exprs)

    def _undefined_bits(self, operands: tuple[Expr, ...]) -> list[str]:
        for operand in operands:
            if operand.type is not ptr and self.of(operand).defined_bits < ALL_BITS:
                return ["packed-bits"]
        return []

    def _means_something_else(self, node: Any) -> bool:
        if node.__class__ is Binary and node.op is Op.SHR and node.type.bits >= 32:
            return self.ranges.of(node.a).lo < 0
        if node.__class__ is Binary and node.op in COMPARES and node.operand_type.is_int and node.operand_type.signed:
            is_unsigned = not meeting_type(node.a.type, node.b.type).signed
            return is_unsigned and min(self.ranges.of(side).lo for side in node.children) < 0
        if node.__class__ is Ternary and meaning(inner := node.expanded().b) is not inner:
            return True
        return meaning(node) is not node

    def spans_too_much(self, *types: Type) -> bool:
        return any(type_.size > 2 * self.target.grf_bytes for type_ in types)

    def _is_constant(self, node: Expr, lo: int, hi: int) -> bool:
        value = self.of(node).immediate
        return value is not None and lo <= value <= hi

    def _can_negate(self, node: Expr) -> bool:
        value = self.of(node).immediate
        return value is None or (s32.lo <= value <= s32.hi and not s16.hi < value <= u16.hi)

    def _move(self, to: Type, value: Expr) -> Iterator[str]:
        is_negated = self.of(value).negation_of is not None
        if is_negated and not value.type.signed and to.bits > value.type.bits:
            yield "negation"
        if (
            self.emulated
            and self.of(value).immediate is None
            and (is_negated if to.bits == 64 else value.type.bits == 64)
        ):
            yield "emulated"

    def _mask_use(self, mask: Expr, lanes: int, may_be_constant: bool = False) -> Iterator[str]:
        """A mask whose flag register is read for so many lanes."""
        operand = self.of(mask)
        if operand.immediate is not None:
            yield from ["mask-shuffle"] * (not may_be_constant)
        elif mask.type.lanes == 1:
            if operand.equal_bits < lanes:
                yield "flag-bits"
            if lanes > FLAG_BITS and self.target.simd < 32:
                yield "scalar-mask"

    def _binary(self, node: Binary) -> Iterator[str]:
        op, a, b = node.op, self.of(node.a), self.of(node.b)
        if not node.operand_type.is_int:
            yield from self._logic(node) if node.a.type.is_bool else ()
            return
        if op in (Op.OR, Op.XOR, Op.DIV_UP):
            yield "operator"
        if a.immediate is not None and (b.immediate is not None or op in _ORDERED):
            yield "immediate"
        if op is Op.SUB and not self._can_negate(node.b):
            yield "subtraction"
        if op is Op.DIV or op is Op.MOD:
            is_scalar = node.type.lanes == 1 or node.a.type.lanes == 1 or a.broadcast
            if not (is_scalar and node.a.type.bits <= 32 and self._is_constant(node.b, 1, s32.hi)):
                yield "division"
            elif not is_power_of_two(b.immediate or 0):
                lo, hi, _ = self.ranges.of(node.a)
                yield from ["dividend"] * (lo < 0 or hi > s32.hi)
        if node.type.lanes > 1:
            dense = [side.type for side in node.children if not self.of(side).broadcast]
            if self.spans_too_much(*dense if op in COMPARES else [meaning(node).type]):
                yield "span"
        registers = [side for side in node.children if self.of(side).immediate is None]
        if max(node.a.type.bits, node.b.type.bits) == 64:
            yield from self._wide(node, registers)
        for side in registers:
            if self.of(side).negation_of is not None:
                is_added = op in (Op.ADD, Op.SUB) and side.type.bits >= node.type.bits
                if (
                    op in (Op.SHR, Op.AND)
                    or (op is Op.MUL and len(registers) == 2)
                    or not (side.type.signed or is_added)
                ):
                    yield "negation"

    def _wide(self, node: Binary, registers: list[Expr]) -> Iterator[str]:
        op, widths = node.op, sorted(map(self.width, node.children))
        has_long_constant = any(self.width(side) == 64 for side in node.children if side not in registers)
        negated = [self.of(side).negation_of is not None for side in node.children]
        if op is Op.ADD or op is Op.SUB:
            signs = negated[0], negated[1] != (op is Op.SUB)
            adds_one = any(side in registers and not minus for side, minus in zip(node.children, signs))
            if self.emulated and not (adds_one and widths[1] == 64 and all(side.type.bits >= 32 for side in registers)):
                yield "emulated"
            return
        if op is Op.MUL:
            if widths[0] == 64 or (widths[0] < 32 and has_long_constant):
                yield "product"
        elif op not in (Op.DIV, Op.MOD) and (self.emulated or has_long_constant or op not in COMPARES | SHIFTS):
            yield "wide"
        if self.emulated and node.type.bits == 64 and any(negated):
            yield "emulated"

    def _logic(self, node: Binary) -> Iterator[str]:
        a, b = sides = self.of(node.a), self.of(node.b)
        if node.op is not Op.AND:
            yield "operator"
        if a.immediate is not None or b.immediate is not None:
            yield "mask-shuffle"
        if node.a.type is not node.b.type:
            yield from self._mask_use(node.a if node.a.type.lanes == 1 else node.b, node.type.lanes)
            yield "mask-and"
        elif any(side.has_compare and side.negation_of is not None for side in sides) or (
            a.has_compare and b.has_compare and not b.is_chain
        ):
            yield "mask-and"

    def _ternary(self, node: Ternary) -> Iterator[str]:
        a, b, c = (self.of(side).immediate for side in node.children)
        is_short = self.width(node.c) <= 16 or (node.op is Op.ADD3 and c is None)
        loads_first = node.op is Op.MAD and c is not None and not self._is_constant(node.a, s16.lo, s16.hi)
        if not (is_short and b is None and (a is None or loads_first) and node.type.bits <= 32):
            yield node.op.value
        if self.spans_too_much(meaning(node).type):
            yield "span"

    def _unary(self, node: Unary) -> Iterator[str]:
        if node.type.is_bool:
            yield from self._mask_use(node.a, 1)
        elif not self._can_negate(node.a):
            yield "subtraction"

    def _select(self, node: Select) -> Iterator[str]:
        if node.type.is_bool or (node.type.bits < 64 and self.of(node.a).immediate is not None):
            yield "select"
        yield from self._mask_use(node.cond, node.type.lanes)
        if self.spans_too_much(meaning(node).type):
            yield "span"
        if self.emulated and node.type.bits == 64 and node.type.lanes > 1:
            yield "emulated"
        for arm in (node.a, node.b):
            yield from self._move(node.type, arm)

    def _cast(self, node: Cast) -> Iterator[str]:
        to, source, a = node.type, node.a.type, self.of(node.a)
        undoes = a.cast_from is not None and a.cast_from.type is to
        if source is ptr:
            yield from ["region"] * (isinstance(node.a, Ptr) and not self._is_constant(node.a.offset, 0, 0))
        elif to is source:
            return
        elif is_pack(to, source):
            yield from self._mask_use(node.a, to.bits)
        elif is_unpack(to, source):
            if not (source in (u16, u32) or a.immediate is not None or (to.lanes == 1 and source.bits < 64)):
                yield "mask-cast"
            yield from ["negation"] * (a.negation_of is not None) + ["packed-bits"] * (a.defined_bits < to.lanes)
        elif to.lanes != source.lanes:
            yield "shuffle"
        elif a.immediate is None or to.lanes > 1:
            if to.is_bool or (source.is_bool and (undoes or to.elem not in (s16, s32))):
                yield "mask-cast"
            if self.spans_too_much(to, to if a.broadcast else source):
                yield "span"
            if not source.is_bool and not (undoes and source.bits >= to.bits):
                yield from ["narrowing"] * (undoes or (to.lanes == 1 and to.bits < source.bits))
                yield from self._move(to, node.a)

    def _shuffle(self, node: Shuffle) -> Iterator[str]:
        if any(part.type.lanes > 1 and (node.type.is_bool or not isinstance(part, Var)) for part in node.parts):
            yield "shuffle"
        elif not node.type.is_bool:
            for part in node.parts:
                yield from self._move(node.type, part) if part.type.elem is not node.type.elem else ()
        elif node.is_broadcast:
            yield from ["mask-shuffle"] * (self.of(node.a).negation_of is not None)
            yield from ["flag-bits"] * (self.of(node.a).equal_bits < node.type.lanes)
        elif not node.is_const and node.type.lanes > 1:
            runs = [(part, len(list(run))) for part, run in groupby(part for part, _ in node.sources())]
            plain = [size for part, size in runs if not part.is_const and self.of(part).negation_of is None]
            yield from ["mask-shuffle"] * (plain != [8, 8] or len(runs) != 2)

    def _region(self, access: Load | Store) -> Iterator[str]:
        type_, offset = access.type, access.offset
        if not isinstance(offset, Imm):
            yield "region"
        elif not self.data.holds_data(access.buffer):
            width, size = type_.bits // 8, span(type_, access.stride)
            is_regular = type_.lanes in (1, 2, 4, 8, 16, 32) and access.stride in (width, 2 * width, 4 * width)
            if not is_regular or offset.bits % (width or 1) or not 0 <= offset.bits <= access.buffer.size - size:
                yield "region"
            elif offset.bits % self.target.grf_bytes + size > 2 * self.target.grf_bytes:
                yield "span"

    def _store(self, store: Store) -> Iterator[str]:
        type_, value, mask = store.type, self.of(store.value), store.mask
        if mask is not None:
            yield from self._mask_use(mask, type_.lanes, may_be_constant=True)
        yield from self._region(store)
        if self.data.holds_data(store.buffer):
            return
        if store.value.type.lanes != type_.lanes or (store.value.type.bits != type_.bits and value.immediate is None):
            yield "shuffle"
        if value.last_step and store.value.summary & LOADS and store.buffer in postorder([store.value]):
            yield from ["alias"] * (value.last_step == "shuffle")
            yield from ["product"] * (value.last_step == "product" and (type_.bits == 64 or type_.lanes > 8))
        is_register = not value.computed and value.immediate is None
        if is_register:
            yield from ["narrowing"] * (value.broadcast and type_.bits < 32)
            yield from self._move(type_, store.value)
        if mask is not None:
            can_write = (type_.bits < 64 and value.immediate is None) if store.fill else not value.last_step
            yield from ["masked-store"] * (mask.type.lanes != type_.lanes or not can_write)
        if self.emulated and type_.bits == 64 and type_.lanes > 1 and (is_register or value.cast_from is not None):
            yield from ["emulated"] * (mask is not None or store.stride != 8)

    def _send(self, send: Send) -> Iterator[str]:
        if send.mask is not None:
            yield from self._mask_use(send.mask, send.message.slots, may_be_constant=True)
        if send.header is not None and buffer_of(send.header).space is Space.REGISTER:
            start = offset_of(send.header)
            if buffer_of(send.header).size <= 8 or (isinstance(start, Imm) and start.bits % self.target.grf_bytes):
                yield "header"

    def _let(self, let: Let) -> Iterator[str]:
        yield from ["mask-let"] * let.var.type.is_bool

    def _if(self, branch: If) -> Iterator[str]:
        if self.of(branch.cond).negation_of is not None or self.target.simd not in (0, branch.cond.type.lanes):
            yield "if"
        yield from self._mask_use(branch.cond, 1)

    def _for(self, loop: For) -> Iterator[str]:
        fits = all(
            each.type.bits <= 32 and (each.type is not u32 or self.ranges.of(each).fits(s32)) for each in loop.exprs
        )
        is_empty = loop.init.is_const and loop.bound.is_const and not self.ranges.trips(loop).hi
        yield from ["loop"] * (loop.var.type is not s32 or not fits or is_empty)


def _unpacks(node: Expr) -> bool:
    return isinstance(node, Cast) and is_unpack(node.type, node.a.type)


_EXPR_CHECKS: dict[type, Any] = {
    Binary: Rules._binary,
    Ternary: Rules._ternary,
    Unary: Rules._unary,
    Select: Rules._select,
    Cast: Rules._cast,
    Shuffle: Rules._shuffle,
    Load: Rules._region,
}
_STMT_CHECKS: dict[type, Any] = {
    Store: Rules._store,
    Send: Rules._send,
    Let: Rules._let,
    If: Rules._if,
    While: Rules._if,
    For: Rules._for,
    Switch: lambda rules, switch: ["if"],
}
