"""How oneDNN's back end holds each value: as an immediate, in a register as it stands, or fresh from an instruction."""

from __future__ import annotations

from typing import Any, NamedTuple

from jitir.analysis.outline import Outline
from jitir.ir.expr import Binary, Buffer, Cast, Expr, Imm, Load, Select, Shuffle, Ternary, Unary
from jitir.ir.ops import COMPARES, Op, is_pack, is_unpack
from jitir.ir.order import settle_operands
from jitir.ir.stmt import Let
from jitir.limits import SHALLOW
from jitir.onednn.meaning import spelling

ALL_BITS = 64


class Operand(NamedTuple):
    immediate: int | None = None
    computed: bool = False  # An instruction makes it, and can write it straight to where it is wanted.
    last_step: str = ""  # "select", "shuffle" or "product", which a store cannot always write in place.
    broadcast: bool = False
    negation_of: Expr | None = None  # A minus is only a modifier on the register of this value.
    alias_of: Buffer | None = None  # It is read from this buffer at each use.
    cast_from: Expr | None = None
    has_compare: bool = False
    is_chain: bool = False  # A mask that can be computed under the predicate of another.
    equal_bits: int = 1  # Of a packed or scalar mask: the low bits that are known to equal bit 0.
    defined_bits: int = ALL_BITS  # Packing leaves the bits beyond a mask's lanes undefined.


_REGISTER, _COMPUTED = Operand(), Operand(computed=True)


class Operands:
    """Call `define` for each let, in order."""

    def __init__(self) -> None:
        self._known: dict[Expr, Operand] = {}

    @classmethod
    def of_lets(cls, outline: Outline) -> Operands:
        operands = cls()
        for place in outline.places:
            if isinstance(place.stmt, Let):
                operands.define(place.stmt)
        return operands

    def define(self, let: Let) -> None:
        """A let copies a constant. Any other value stays where it is, with its sign and its buffer."""
        value = self.of(let.value)
        kept = value._replace(immediate=None, computed=False, last_step="", cast_from=None, has_compare=False)
        self._known[let.var] = _REGISTER if let.value.is_const else kept

    def of(self, node: Expr) -> Operand:
        known = self._known.get(node)
        if known is None:
            if node.depth > SHALLOW:
                settle_operands(node, self._known, self.of)
            known = self._described(spelling(node))
            if not known.has_compare and any([self.of(child).has_compare for child in node.children]):
                known = known._replace(has_compare=True)
            self._known[node] = known
        return known

    def width(self, node: Expr) -> int:
        """Its bits as an operand. An immediate takes the narrowest type that holds it."""
        value = self.of(node).immediate
        if value is None:
            return node.type.bits
        return 16 if -(1 << 15) <= value < 1 << 16 else 32 if -(1 << 31) <= value < 1 << 32 else 64

    def _described(self, node: Any) -> Operand:
        kind = node.__class__
        if kind is Binary:
            return self._binary(node)
        if kind is Imm:
            return _immediate(node.bits, node) if not node.type.is_float else _REGISTER
        if kind is Cast:
            return self._cast(node)
        if kind is Shuffle:
            return self._shuffle(node)
        if kind is Unary:
            a = self.of(node.a)
            if node.type.is_bool:
                return Operand(computed=a.computed, negation_of=node.a, equal_bits=a.equal_bits)
            if a.immediate is not None:
                return _immediate(-a.immediate, node)._replace(broadcast=a.broadcast)
            return Operand(broadcast=a.broadcast, negation_of=node.a, alias_of=a.alias_of)
        if kind is Load:
            return Operand(alias_of=node.buffer)
        if kind is Select:
            return Operand(computed=True, last_step="select", equal_bits=ALL_BITS if node.type.is_bool else 1)
        return _COMPUTED if kind is Ternary or node.children else _REGISTER

    def _binary(self, node: Binary) -> Operand:
        op = node.op
        if op is Op.ADD or op is Op.SUB:
            return _COMPUTED
        if op in COMPARES:
            return Operand(computed=True, has_compare=True, is_chain=True, equal_bits=ALL_BITS)
        a, b = self.of(node.a), self.of(node.b)
        if node.type.is_bool:
            is_chain = all(side.is_chain for side in (a, b) if side.has_compare)
            return Operand(computed=True, is_chain=is_chain, equal_bits=min(a.equal_bits, b.equal_bits))
        if op is Op.AND:
            defined = min(a.defined_bits, b.defined_bits)
            if any(side.immediate is not None and 0 <= side.immediate < 1 << defined for side in (a, b)):
                defined = ALL_BITS
            return Operand(computed=True, equal_bits=min(a.equal_bits, b.equal_bits), defined_bits=defined)
        if op is Op.MUL:
            factors = [side.immediate for side in (a, b) if side.immediate is not None]
            is_one_step = any(node.type.bits < 64 or (factor > 0 and factor.bit_count() == 1) for factor in factors)
            return _COMPUTED if is_one_step else Operand(computed=True, last_step="product")
        return Operand(computed=True, last_step="select") if op is Op.MIN or op is Op.MAX else _COMPUTED

    def _cast(self, node: Cast) -> Operand:
        to, source, a = node.type, node.a.type, self.of(node.a)
        if to is source:
            return a
        if is_pack(to, source):
            bits = self.of(a.cast_from).immediate if a.cast_from is not None and a.cast_from.type is to else None
            if source.lanes > 1:
                defined = source.lanes if source.lanes < to.bits else ALL_BITS
                if bits is not None:  # The back end drops both casts, which leaves a constant.
                    return Operand(bits & ((1 << source.lanes) - 1), defined_bits=defined)
                equal = min(a.equal_bits, source.lanes) if a.broadcast else 1
                return Operand(computed=True, cast_from=node.a, equal_bits=equal, defined_bits=defined)
            if bits is not None and bits in (0, to.hi):  # Other constants break the rule flag-bits.
                return _immediate(bits, node)
            return Operand(computed=True, cast_from=node.a, equal_bits=min(a.equal_bits, to.bits))
        if a.cast_from is not None and a.cast_from.type is to and source.bits >= to.bits:
            return self.of(a.cast_from)  # The back end drops a cast and its inverse.
        if is_unpack(to, source):
            return Operand(computed=True, cast_from=node.a, equal_bits=a.equal_bits)
        if a.immediate is not None and to.lanes == 1 and to.is_int:
            return _immediate(a.immediate, node)
        if source.is_bool:
            return Operand(computed=True, last_step="select")
        in_place = to.lanes == 1 and to.bits == source.bits
        return Operand(computed=True, cast_from=node.a, last_step=a.last_step if in_place else "")

    def _shuffle(self, node: Shuffle) -> Operand:
        a = self.of(node.a)
        if node.type.lanes == 1:
            part = node.sources()[0][0]
            return self.of(part) if part.type.lanes == 1 else Operand(alias_of=self.of(part).alias_of)
        if not node.is_broadcast:
            return Operand(computed=True, last_step="shuffle")
        if node.type.is_bool:
            return a._replace(immediate=None, computed=True, broadcast=True, cast_from=None)
        return a._replace(computed=False, broadcast=True, cast_from=None, last_step="")


def _immediate(value: int, node: Expr) -> Operand:
    value = node.type.wrap(value)
    is_uniform = node.type.is_bool or value in (0, -1)
    low_ones = (value ^ (value + 1)).bit_length() - 1
    return Operand(value, equal_bits=ALL_BITS if is_uniform else max(low_ones, 1))
