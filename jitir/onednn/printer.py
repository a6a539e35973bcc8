"""Prints a kernel in oneDNN's style, in forms that its back end compiles."""

from __future__ import annotations

import math
from typing import Any

import attrs

from jitir.analysis.measure import Measured
from jitir.analysis.ranges import Ranges
from jitir.errors import EmitError
from jitir.ir.expr import GRID_VARS, Apply, Buffer, Cast, Dim, Expr, Imm, Ptr, Shuffle, Space, Symbol, Var
from jitir.ir.kernel import Kernel
from jitir.ir.message import THIRD_DWORD_SUFFIX, message_named
from jitir.ir.stmt import For, Launch, Send, Stmt, View
from jitir.ir.types import Type, f32, s32, s64
from jitir.ir.walk import free_vars
from jitir.limits import MAX_ONEDNN_LINE
from jitir.onednn.legalize import legalized, unexcused
from jitir.onednn.meaning import spelling
from jitir.text.names import choose_names
from jitir.text.printer import Lines, Printer, float_text
from jitir.text.syntax import as_identifier, space_by_name

_SEND_ARGUMENTS = 7


def onednn_lines(kernel: Kernel) -> Lines:
    legal = legalized(kernel)
    lines = _Printer().kernel(legal)
    for violation in unexcused(legal):
        raise EmitError(f"this {violation}, and jitir knows no other form for it", violation.stmt.loc)
    if legal is not kernel and (peak := Measured(legal).peak) > (limit := Measured(kernel).limit):
        raise EmitError(
            f"in forms that oneDNN compiles, {kernel.name} needs {peak} bytes of registers, and the limit is {limit}: "
            "give it more, or run the pass legalize before the others"
        )
    return lines


def _refuse(what: str) -> EmitError:
    return EmitError(f"oneDNN's style cannot express {what}; use jitir's style")


def _onednn_name(symbol: Symbol) -> str:
    """In oneDNN's text a buffer's name says whether it is SLM."""
    name = as_identifier(symbol.name)
    if not isinstance(symbol, Buffer) or (symbol.space is Space.SLM) == (space_by_name(name) is Space.SLM):
        return name
    return f"{name}_slm" if symbol.space is Space.SLM else f"{name}_"


class _Printer(Printer):
    def kernel(self, kernel: Kernel, role: str = "kernel") -> Lines:
        inputs = [param.symbol for param in kernel.params] + [s for s in free_vars(kernel) if s in GRID_VARS]
        self.texts.update(
            choose_names(
                inputs,
                kernel.body,
                _onednn_name,
                lambda symbol: "_slm" if isinstance(symbol, Buffer) and symbol.space is Space.SLM else "",
            )
        )
        target = kernel.target
        self.line(f"Exec config: {target.name}, {f'SIMD: {target.simd}, ' * bool(target.simd)}regs: {target.regs}")
        for symbol in inputs:
            self.line(
                self.alloc(symbol) if isinstance(symbol, Buffer) else f"{self.expr(symbol)}.{symbol.type} = (nil)"
            )
        for stmt in kernel.body.stmts:
            self.stmt(stmt)
        self.line("")
        self.line("relations:")
        ranges = Ranges(kernel)
        for symbol in inputs:
            name, (lo, hi, _) = self.expr(symbol), ranges.of(symbol)
            if symbol.type.is_int:
                self.line(f"\t{name}: ({name} >= {lo}), ({name} <= {hi})")
        return self.lines

    def head(self, stmt: Stmt) -> str:
        if isinstance(stmt, View | Launch):
            raise _refuse(f"a {type(stmt).__name__.lower()}")
        if isinstance(stmt, For) and stmt.var.type is not s32:
            raise _refuse(f"a loop that counts in {stmt.var.type}")
        if isinstance(stmt, Send) and stmt.message.address_at:
            stmt = attrs.evolve(stmt, message=message_named(stmt.message.name.removesuffix(THIRD_DWORD_SUFFIX)))
        return super().head(stmt)

    def tags(self, stmt: Stmt) -> str:
        return ""

    def send_args(self, send: Send) -> tuple[Expr | None, ...]:
        args = super().send_args(send)
        return args + (None,) * (_SEND_ARGUMENTS - len(args)) * bool(send.message.type)

    def alloc(self, buffer: Buffer) -> str:
        return f"alloc {self.expr(buffer)}[{buffer.size}]"

    def place(self, buffer: str, offset: Expr, offset_text: str, type_: Type, stride: int) -> str:
        if not isinstance(offset, Imm):
            raise _refuse("an offset that is not constant")
        return super().place(buffer, Imm(offset.bits), str(offset.bits), type_, stride)

    def shorten(self, node: Expr) -> None:
        if len(self.texts[node]) > MAX_ONEDNN_LINE:
            raise _refuse(f"an expression of more than {MAX_ONEDNN_LINE} characters")

    def spell(self, node: Any, parts: Any) -> str:
        if isinstance(node, Cast) and (spelled := spelling(node)) is not node:
            return self.spell(spelled, [self.texts[operand] for operand in spelled.children])
        if isinstance(node, Apply) and node.name in ("prelu", "sat"):
            return "({} prelu {})".format(*parts) if node.name == "prelu" else f"{node.type}.sat({parts[0]})"
        if isinstance(node, Dim | Apply):
            raise _refuse(f"{node.kind}()" if isinstance(node, Dim) else f"@{node.name}")
        if isinstance(node, Ptr):
            if not isinstance(node.offset, Imm):
                raise _refuse("an offset that is not constant")
            parts = parts[0], str(node.offset.bits)
        return super().spell(node, parts)

    def imm(self, imm: Imm) -> str:
        return self.typed("", imm) if imm.type.is_int and imm.bits > s64.hi else super().imm(imm)

    def typed(self, text: str, imm: Imm) -> str:
        if not imm.type.is_float:
            return f"{imm.type}({imm.bits if imm.bits < 1 << 63 else imm.bits - (1 << 64)})"
        if not math.isfinite(imm.value):
            return str(imm.value) if imm.type is f32 else f"{imm.type}({imm.value})"
        if Imm(imm.value, f32).value != imm.value:
            raise _refuse(f"the {imm.type} constant {imm.value}")
        return f"{imm.type}({float_text(Imm(imm.value, f32))})"

    def general_shuffle(self, node: Shuffle, parts: Any) -> str:
        items = []
        for part, lane in node.sources():
            if part.type.lanes > 1 and not isinstance(part, Var):
                raise _refuse("a shuffle of a vector that is not a variable")
            item = self.texts[part] if part.type.lanes == 1 else f"{self.texts[part]}[{lane}]"
            items.append(item if part.type.elem is node.type.elem else f"{node.type.elem}({item})")
        return items[0] if len(items) == 1 else f"({', '.join(items)})"
