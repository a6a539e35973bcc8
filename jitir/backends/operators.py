"""Each operator on one lane, as C that means exactly what the IR says."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from jitir.analysis.ranges import Ranges
from jitir.backends.addresses import spacing
from jitir.backends.support import Support, held_as, stored_as
from jitir.ir.expr import Binary, Expr, Imm, Select, Shuffle, Ternary, Unary
from jitir.ir.floats import float_to_bits
from jitir.ir.ops import BITWISE, COMPARES, DIVISIONS, SHIFTS, Op
from jitir.ir.types import Type, f32, f64, s32
from jitir.values.intervals import Range, is_power_of_two
from jitir.values.ranges import unwrapped

ATOM, PREFIX, PRODUCT, SUM, LOOSE = range(5)  # How tightly an expression binds.
_BINDING = {"*": PRODUCT, "/": PRODUCT, "%": PRODUCT, "+": SUM, "-": SUM}
_SYMBOLS = {Op.AND: "&", Op.OR: "|"}  # A lane of a mask is 0 or 1, so these serve masks too, and never branch.
_MOST_LISTED = 16  # Lanes. A longer tile gets a formula, since a list is slow to compile and hides its rows.
_LANE = re.compile(r"\bl\b")


class Code(NamedTuple):
    """A C expression. That of a vector gives its lane `l`."""

    text: str
    binding: int = ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding <= binding else f"({self.text})"

    def at(self, lane: Code | int) -> Code:
        return self._replace(text=_LANE.sub(str(lane) if isinstance(lane, int) else lane.within(ATOM), self.text))


LANE = Code("l")


def from_text(text: str) -> Code:
    """An expression from elsewhere. It needs parentheses unless it is a name or a call, or has them already."""
    depths = accumulate((char == "(") - (char == ")") for char in text)
    is_atom = all(depth or char.isalnum() or char in "_)" for char, depth in zip(text, depths))
    return Code(text, ATOM if is_atom else LOOSE)


def infix(a: Code, symbol: str, b: Code) -> Code:
    binding = _BINDING.get(symbol, LOOSE)
    if binding == LOOSE:  # Few readers know how these bind among themselves.
        loosest = SUM if symbol[0] in "<>=!" and symbol not in ("<<", ">>") else PREFIX
        return Code(f"{a.within(loosest)} {symbol} {b.within(loosest)}", LOOSE)
    return Code(f"{a.within(binding)} {symbol} {b.within(binding - 1)}", binding)


def call(name: str, *args: Code) -> Code:
    return Code(f"{name}({', '.join(arg.text for arg in args)})")


def c_cast(type_name: object, value: Code) -> Code:
    return Code(f"({type_name}){value.within(PREFIX)}", PREFIX)


def choice(cond: Code, a: Code, b: Code) -> Code:
    return Code(f"{cond.within(SUM)} ? {a.within(SUM)} : {b.within(SUM)}", LOOSE)


def number(value: int) -> Code:
    return Code(str(value), PREFIX if value < 0 else ATOM)


def plus_lanes(start: Code, step: int) -> Code:
    """`start + step * l`."""
    term = LANE if abs(step) == 1 else infix(number(abs(step)), "*", LANE)
    return start if not step else term if start.text == "0" and step > 0 else infix(start, "+-"[step < 0], term)


def lane_formula(values: Sequence[int]) -> Code | None:
    """Item `l` in terms of `l`, or of its coordinates in a tile, as in `(l / 8) * 40 + (l % 8)`."""
    if max(map(abs, values)) > s32.hi // 4:  # A term could overflow.
        return None
    if (step := spacing(values)) is not None:
        return plus_lanes(number(values[0]), step)
    unit, expected, terms = 1, [values[0]], []  # A coordinate grows by one in every `unit` lanes.
    while unit < len(values):
        line, step = values[::unit], values[unit] - values[0]
        size = next((at for at, value in enumerate(line) if value != line[0] + at * step), len(line))
        expected = [value + at * step for at in range(size) for value in expected]
        coordinate = "l" + f" / {unit}" * (unit > 1) + f" % {size}" * (size < len(line))
        terms += [f"({coordinate})" + f" * {step}" * (step != 1)] * bool(step)
        unit *= size
    if len(values) <= _MOST_LISTED or expected[: len(values)] != list(values):
        return None
    return Code(" + ".join([*terms, str(values[0])]).removesuffix(" + 0"), SUM)


def exact_reciprocal(divisor: Expr) -> float | None:
    """That of a constant power of two. Multiplying by it gives the bits of the division."""
    constant = divisor.a if isinstance(divisor, Shuffle) and divisor.is_broadcast else divisor
    mantissa, exponent = math.frexp(constant.value) if isinstance(constant, Imm) else (0, 0)
    return math.ldexp(4 * mantissa, -exponent) if abs(mantissa) == 0.5 and abs(exponent) < 100 else None


class Operators:
    """The code of a value has the C type `held_as` its own. Plain C operators stand where ranges show that they
    agree with the IR, and helper functions elsewhere."""

    def __init__(self, support: Support, ranges: Ranges) -> None:
        self.support, self.ranges, self.dialect = support, ranges, support.dialect

    def helper(self, kind: str, type_: Type, *args: Code) -> Code:
        return call(self.support.function(kind, type_), *args)

    def integer(self, value: int, type_: Type) -> Code:
        if type_.is_bool:
            return Code("true" if value else "false")
        if type_.bits < 32:
            return number(value)
        suffix = "u" * (not type_.signed) + self.dialect.long_suffix * (type_.bits == 64)
        if value == type_.lo < 0:  # C has no negative literals, and this one's magnitude does not fit.
            return Code(f"{value + 1}{suffix} - 1", SUM)
        return Code(f"{value}{suffix}", PREFIX if value < 0 else ATOM)

    def constant(self, imm: Imm) -> Code:
        if not imm.type.is_float:
            return self.integer(imm.bits, imm.type)
        held = held_as(imm.type)
        if not math.isfinite(imm.value):
            bits = imm.bits if held is imm.type else float_to_bits(imm.value, held)
            return self.helper("bits_as", held, Code(f"{bits:#x}u{self.dialect.long_suffix * (held is f64)}"))
        text = repr(Imm(imm.value, held)).partition("_")[0] + "f" * (held is f32)  # The fewest digits that are exact.
        return Code(text, PREFIX if text[0] == "-" else ATOM)

    def from_memory(self, stored: Code, type_: Type) -> Code:
        return stored if stored_as(type_) is type_.elem else self.helper(f"unpack_{type_.base}", f32, stored)

    def to_memory(self, value: Code, type_: Type, held: Type = f32) -> Code:
        if stored_as(type_) is type_.elem:
            return value
        if value.binding == ATOM and value.text.startswith(unpack := f"unpack_{type_.base}_f32("):
            return Code(value.text[len(unpack) : -1], LOOSE)  # A copy moves the bits.
        return self.helper(f"pack_{type_.base}", held, value)

    def converted(self, value: Code, source: Expr, to: Type) -> Code:
        """`value` is the code of `source`."""
        if source.type.is_int and to.is_int and source.is_const:
            lo, hi, _ = self.ranges.as_type(source, to)
            if lo == hi:
                return self.integer(lo, to)
        return self.conversion(value, source.type.elem, to.elem)

    def conversion(self, value: Code, source: Type, to: Type) -> Code:
        if source is to or (source.is_int and source.bits < 32 and to is s32):
            return value
        if to.is_bool:
            return c_cast("bool", infix(value, "&", number(1)))
        if source.is_float and to.is_int:
            return call(self._saturation(held_as(source), to), value)
        if held_as(to) is to:
            return value if held_as(source) is to else c_cast(to, value)
        if source is f64 and to.base == "f16":  # Through f32 it would be rounded twice.
            return self.from_memory(self.to_memory(value, to, f64), to)
        return self._rounded(self.conversion(value, source, f32), to)

    def _rounded(self, value: Code, type_: Type) -> Code:
        return self.from_memory(self.to_memory(value, type_), type_)

    def _saturation(self, source: Type, to: Type) -> str:
        name = f"saturate_{source}_to_{to}"
        below, above = (self.constant(Imm(float(end), source)).text for end in (to.lo, to.hi + 1))
        lo, hi = (self.integer(end, to).text for end in (to.lo, to.hi))
        body = f"return x != x ? 0 : x <= {below} ? {lo} : x >= {above} ? {hi} : ({to})x;"
        self.support.define_function(f"{to} {name}({source} x) {{\n  {body}\n}}")
        return name

    def operation(self, node: Unary | Binary | Ternary | Select, operands: Sequence[Code]) -> Code:
        if isinstance(node, Binary):
            return self.binary(node, *operands)
        if isinstance(node, Ternary):
            whole: Any = node.expanded()
            return self.binary(whole, operands[0], self.binary(whole.b, *operands[1:]))
        if isinstance(node, Select):
            sides = (self.converted(code, side, node.type) for code, side in zip(operands[1:], (node.a, node.b)))
            return choice(operands[0], *sides)
        type_, value = node.type, self.converted(operands[0], node.a, node.type)
        if type_.is_int and type_.signed and self.ranges.as_type(node.a, type_).lo == type_.lo:
            return self.helper("sub", type_, number(0), value)
        return Code(("!" if type_.is_bool else "-") + value.within(ATOM), PREFIX)

    def binary(self, node: Binary, a: Code, b: Code) -> Code:
        op, type_ = node.op, node.operand_type.elem
        a = self.converted(a, node.a, type_)
        if op in SHIFTS:
            return self._shift(node, a, b)
        b = self.converted(b, node.b, type_)
        if op in COMPARES or op in BITWISE:
            return infix(a, _SYMBOLS.get(op, op.value), b)
        if op in (Op.MIN, Op.MAX):
            return self.helper(op.value + "_number" * type_.is_float, type_, a, b)
        if type_.is_float:
            if op is Op.DIV and (reciprocal := exact_reciprocal(node.b)) is not None:  # Not every device divides well.
                op, b = Op.MUL, self.constant(Imm(reciprocal, held_as(type_)))
            exact = self.dialect.multiplies.get(held_as(type_).base) if op is Op.MUL else None
            return self._rounded(call(exact, a, b) if exact else infix(a, op.value, b), type_)
        left, right = (self.ranges.as_type(side, type_) for side in node.children)
        if op in DIVISIONS:
            return self._division(op, type_, a, b, left, right)
        if type_.signed and not unwrapped(op, left, right, type_).fits(type_):
            return self.helper(op.name.lower(), type_, a, b)
        return infix(a, op.value, b)

    def _shift(self, node: Binary, a: Code, count: Code) -> Code:
        type_, counts = node.type.elem, self.ranges.of(node.b)
        if counts.lo == counts.hi:
            count = number(counts.lo % type_.bits)
        elif counts.lo < 0 or counts.hi >= type_.bits:
            count = infix(count, "&", number(type_.bits - 1))
        if node.op is Op.SHR or (not type_.signed and type_.bits >= 32):
            return infix(a, node.op.value, count)
        return c_cast(type_, infix(c_cast(f"u{max(type_.bits, 32)}", a), "<<", count))

    def _division(self, op: Op, type_: Type, a: Code, b: Code, dividend: Range, divisor: Range) -> Code:
        if op is not Op.DIV_UP and dividend.lo >= 0 and divisor.lo > 0:
            return infix(a, op.value, b)
        if op is not Op.DIV_UP and divisor.lo == divisor.hi and is_power_of_two(divisor.lo):
            shift, mask = number(divisor.lo.bit_length() - 1), self.integer(divisor.lo - 1, type_)
            return infix(a, ">>", shift) if op is Op.DIV else infix(a, "&", mask)
        return self.helper("floor_" * type_.signed + op.name.lower(), type_, a, b)
