"""Writes the expressions of one statement, each distinct node once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from jitir.backends.addresses import is_broadcast, spacing
from jitir.backends.calls import CallSite
from jitir.backends.layout import Layout
from jitir.backends.operators import (
    ATOM,
    LANE,
    PREFIX,
    Code,
    Operators,
    c_cast,
    call,
    choice,
    from_text,
    infix,
    lane_formula,
    number,
    plus_lanes,
)
from jitir.backends.support import held_as, stored_as
from jitir.backends.writer import Writer
from jitir.ir.expr import COMPUTES, LOADS, Apply, Buffer, Cast, Expr, Imm, Load, Ptr, Shuffle, Space, buffer_of, span
from jitir.ir.intrinsics import function_named
from jitir.ir.ops import is_pack, is_unpack
from jitir.ir.order import postorder
from jitir.ir.types import Type, f16, ptr, s32, s64, u8, u16
from jitir.machine.costs import constant_lanes

_LONGEST = 160  # Characters. A longer operand gets a variable, which also bounds how deep parentheses nest.
_MOST_SPELLED_OUT = 128  # Lanes of a shuffle that has no formula.
_MOST_JOINED = 16  # Parts of a longer one.


class Place:
    """One lane's element in memory, as it is stored."""

    def __init__(self, out: Writer, type_: Type, space: Space, lvalue: Code, aligned: bool = True) -> None:
        """`lvalue` is the element if that is aligned, and else its first byte."""
        self._support, self._type, self._space = out.support, stored_as(type_), space
        self._lvalue, self._aligned = lvalue, aligned

    @property
    def address(self) -> Code:
        return Code(f"&{self._lvalue.within(PREFIX)}", PREFIX)

    def read(self) -> Code:
        return self._lvalue if self._aligned else call(self._helper("load_unaligned"), self.address)

    def write(self, value: Code) -> str:
        if self._aligned:
            return f"{self._lvalue.text} = {value.text};"
        return f"{call(self._helper('store_unaligned'), self.address, value).text};"

    def _helper(self, kind: str) -> str:
        return self._support.function(kind, self._type, self._space)


class Expressions:
    """`known` has the code of each symbol and `Dim`."""

    def __init__(self, out: Writer, layout: Layout) -> None:
        self.out, self.layout, self.support = out, layout, out.support
        self.operators = Operators(out.support, layout.ranges)
        self.known: dict[Expr, Code] = {}

    def codes(self, roots: Sequence[Expr], lanes: int = 1) -> dict[Expr, Code]:
        """Write the variables that the roots need, and return their code, for a statement of so many lanes.

        What is left in the code of a vector is the work of one lane: all scalar work is done before.
        """
        order = postorder(roots, self.known)
        uses = Counter([*roots, *(child for node in order for child in node.children)])
        feeds_lanes = {child for node in order if node.type.lanes > 1 for child in node.children}
        feeds_lanes.update(roots if lanes > 1 else ())
        codes: dict[Expr, Code] = {}
        for node in order:
            operands = [codes.get(child) or self.known[child] for child in node.children]
            code = self._code(node, operands)
            is_repeated = uses[node] > 1 or (node.type.lanes == 1 and node in feeds_lanes)
            is_work = node.summary & (COMPUTES | LOADS) and node.type is not ptr and not is_broadcast(node)
            is_long = len(code.text) > _LONGEST and node.type is not ptr and node not in roots
            codes[node] = self.settled(node, code) if is_long or (is_repeated and is_work) else code
        return {root: codes.get(root) or self.known[root] for root in roots}

    def code(self, root: Expr) -> Code:
        return self.codes([root])[root]

    def settled(self, node: Expr, code: Code) -> Code:
        """The code of a value that is computed here, once."""
        is_variable = code.text.removesuffix("[l]").removeprefix("self->").replace("$", "").isalnum()
        is_settled = (is_variable and not isinstance(node, Load)) or isinstance(node, Imm)
        return code if is_settled else self.out.value("t", node.type, code)

    def _code(self, node: Any, operands: list[Code]) -> Code:
        if isinstance(node, Imm):
            return self.operators.constant(node)
        if isinstance(node, Load):
            return self.operators.from_memory(self.place(node, operands[1]).read(), node.type)
        if isinstance(node, Ptr):
            return infix(self.as_bytes(node.buffer, operands[0]), "+", operands[1])
        if isinstance(node, Cast):
            return self._cast(node, operands[0])
        if isinstance(node, Shuffle):
            return self._shuffle(node, operands)
        if isinstance(node, Apply):
            return self._apply(node, operands)
        return self.operators.operation(node, operands)

    def as_bytes(self, pointer: Expr, code: Code) -> Code:
        if isinstance(pointer, Ptr):
            return code
        return c_cast(self.support.dialect.pointer("u8", buffer_of(pointer).space), code)

    def place(self, load: Load, offset: Code) -> Place:
        """The lanes of a load or a store, given the code of its offset."""
        type_, buffer, aligned = stored_as(load.type), load.buffer, self.layout.is_aligned(load)
        stride = load.stride if load.type.lanes > 1 else 0
        if aligned and isinstance(load.offset, Imm) and self.layout.element(buffer) is type_:
            start = load.offset.bits // type_.size
            if 0 <= start <= s32.hi - span(load.type, stride):
                index = plus_lanes(number(start), stride // type_.size)
                return Place(self.out, type_, buffer.space, Code(f"{self.known[buffer].text}[{index.text}]"))
        reach = span(load.type, stride)
        if stride and (load.offset.type.bits == 64 or self.layout.ranges.of(load.offset).hi > s32.hi - reach):
            offset = self.operators.converted(offset, load.offset, s64)
        if stride and reach > s32.hi:
            return self.place_in(
                buffer, infix(offset, "+", infix(c_cast(s64, LANE), "*", number(stride))), type_, aligned
            )
        return self.place_in(buffer, plus_lanes(offset, stride), type_, aligned)

    def place_in(self, buffer: Buffer, offset: Code, type_: Type, aligned: bool) -> Place:
        element = Code((stored_as(type_) if aligned else u8).base)
        lvalue = call(self.support.place_macro(buffer.space), element, self.known[buffer], offset)
        return Place(self.out, type_, buffer.space, lvalue, aligned)

    def place_at(self, address: Code, type_: Type, aligned: bool) -> Place:
        pointer = self.support.dialect.pointer((stored_as(type_) if aligned else u8).base, Space.GLOBAL)
        return Place(self.out, type_, Space.GLOBAL, Code(f"*{c_cast(pointer, address).text}", PREFIX), aligned)

    def _cast(self, node: Cast, value: Code) -> Code:
        to, source = node.type, node.a.type
        if isinstance(node.a, Ptr):  # Its offset may lead anywhere, which C allows only for integers.
            start = c_cast(to, self.known[node.a.buffer])
            return infix(start, "+", c_cast(to, self.code(node.a.offset)))
        if source is ptr:
            return c_cast(to, value)
        if is_pack(to, source) and source.lanes == 1:
            return choice(value, self.operators.integer(to.hi, to), self.operators.integer(0, to))
        if is_pack(to, source):
            bits = self.out.declare("bits", f"{to} ", " = 0")
            self.out.for_lanes(source.lanes, f"{bits} |= {infix(c_cast('u32', value), '<<', LANE).text};")
            return Code(bits)
        if is_unpack(to, source) and to.lanes > 1:
            value = infix(value, ">>", LANE)
        if isinstance(node.a, Load) and source in (f16.x(8), f16.x(16)):
            value = self._unpacked_at_once(value, source)
        return self.operators.converted(value, node.a, to)

    def _unpacked_at_once(self, value: Code, type_: Type) -> Code:
        """OpenCL converts a vector of halves in one instruction, even on a CPU that has no type `half`."""
        if self.support.dialect.name != "opencl" or self.out.holds_slots or not value.text.startswith("unpack_"):
            return value
        bits = self.out.array("bits", u16.x(n := type_.lanes), self.operators.to_memory(value, type_))
        floats = self.out.declare("floats", f"{held_as(type_)} ", f"[{n}]")
        self.out.line(f"vstore{n}(vload_half{n}(0, (const half *){bits}), 0, {floats});")
        return Code(f"{floats}[l]")

    def _shuffle(self, node: Shuffle, operands: list[Code]) -> Code:
        type_, operators = node.type, self.operators
        if len(node.parts) == 1 and (step := spacing(node.indices)) is not None:
            return operands[0].at(plus_lanes(number(node.indices[0]), step) if step else node.indices[0])
        if len(node.parts) == 1 and (index := lane_formula(node.indices)) is not None:
            return self.settled(node.a, operands[0]).at(index)
        if type_.elem is s32 and (values := constant_lanes(node)) and (formula := lane_formula(values)):
            return formula
        if type_.lanes > _MOST_SPELLED_OUT and len(node.parts) <= _MOST_JOINED:
            return self._looked_up(node, operands)
        picks = Counter(part for part, _ in node.sources())
        parts = {
            part: self.settled(part, code) if picks[part] > 1 else code for part, code in zip(node.parts, operands)
        }
        items = [operators.converted(parts[part].at(lane), part, type_) for part, lane in node.sources()]
        if type_.lanes == 1:
            return items[0]
        # C++ does not narrow inside braces, and an operator on a narrow type gives an int.
        texts = (c_cast(held_as(type_), item) if type_.bits < 32 and not node.is_const else item for item in items)
        listed = f"[{type_.lanes}] = {{{', '.join(item.text for item in texts)}}}"
        return Code(f"{self.out.declare('lanes', f'const {held_as(type_)} ', listed)}[l]")

    def _looked_up(self, node: Shuffle, operands: list[Code]) -> Code:
        """The parts go end to end into an array, and a table of indices picks from that."""
        *starts, total = accumulate((part.type.lanes for part in node.parts), initial=0)
        joined = self.out.declare("parts", f"{held_as(node.type)} ", f"[{total}]")
        for part, code, start in zip(node.parts, operands, starts):
            place = plus_lanes(number(start), int(part.type.lanes > 1)).text
            self.out.for_lanes(
                part.type.lanes, f"{joined}[{place}] = {self.operators.converted(code, part, node.type).text};"
            )
        table = self.out.declare("picks", "const s32 ", f"[] = {{{', '.join(map(str, node.indices))}}}")
        return Code(f"{joined}[{table}[l]]")

    def argument(self, node: Expr, code: Code) -> str:
        """An argument of a `CallSite`."""
        if node.type is ptr:
            pointer = self.support.dialect.pointer("u8", buffer_of(node).space)
            return self.out.scalar("place", pointer, self.as_bytes(node, code))
        return self.out.value("t", node.type, code).text.removesuffix("[l]")

    def _in_place(self, node: Expr, code: Code) -> str:
        """An argument that is only read. Lanes that lie side by side already are not copied."""
        if node.type.lanes == 1:
            return self.settled(node, code).within(ATOM)
        is_plain = (
            isinstance(node, Load) and held_as(node.type) is stored_as(node.type) and self.layout.is_aligned(node)
        )
        is_dense = isinstance(node, Load) and node.stride * 8 == node.type.bits
        is_result = isinstance(node, Apply) and not function_named(node.name).expression
        if is_result or (is_plain and is_dense):
            return f"(&{code.at(0).text})"
        return self.argument(node, code)

    def user_code(self, lines: list[str]) -> None:
        with self.out.block():
            for line in lines:
                self.out.line(line)

    def _address(self, operands: Sequence[Expr]) -> str | None:
        node = operands[0] if operands else None
        if not isinstance(node, Load) or node.buffer.space is not Space.GLOBAL or node.type.lanes > 1:
            return None
        is_word = node.type.bits >= 32 and self.layout.is_aligned(node)
        return self.place(node, self.code(node.offset)).address.text if is_word else None

    def _apply(self, node: Apply, operands: list[Code]) -> Code:
        function, lanes = function_named(node.name), node.type.lanes
        if function.expression:
            args = tuple(code.within(PREFIX) for code in operands)
            site = CallSite(args, node.args, self.support, node.options, address=self._address(node.args))
            return from_text(function.expression(site))
        args = tuple(map(self._in_place if function.in_place else self.argument, node.args, operands))
        result = self.out.declare("result", f"{held_as(node.type)} ", f"[{lanes}]" * (lanes > 1))
        site = CallSite(args, node.args, self.support, node.options, result)
        self.user_code(site.written_by(f"@{node.name}", function.code))
        return Code(result + "[l]" * (lanes > 1))
