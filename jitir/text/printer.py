"""Prints nodes in jitir's style, which round-trips exactly."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from jitir.errors import EmitError
from jitir.ir.expr import (
    GRID_VARS,
    Apply,
    Binary,
    Buffer,
    Cast,
    Dim,
    Expr,
    Header,
    Imm,
    Load,
    Ptr,
    Select,
    Shuffle,
    Symbol,
    Ternary,
    Unary,
    Var,
)
from jitir.ir.floats import float_to_bits
from jitir.ir.kernel import Kernel, Module, Param
from jitir.ir.order import postorder
from jitir.ir.stmt import (
    Alloc,
    Call,
    For,
    If,
    Launch,
    Let,
    Send,
    Seq,
    Stmt,
    StmtGroup,
    Store,
    Switch,
    View,
    While,
    as_block,
)
from jitir.ir.types import Type, f32, s32
from jitir.ir.walk import free_vars
from jitir.limits import MAX_ONEDNN_LINE, SHALLOW
from jitir.text.names import choose_names
from jitir.text.syntax import FORMAT_VERSION, FUNCTION_OPS, as_identifier, space_by_name

Lines = list[tuple[str, Stmt | None]]  # Each with the statement that starts on it.
_LONG_OPERAND = 1000  # Characters. A longer operand gets a name, which keeps a shared DAG small.


def module_to_text(module: Module) -> str:
    return joined(module_lines(module))


def joined(lines: Lines) -> str:
    return "\n".join(text for text, _ in lines) + "\n"


def module_lines(module: Module) -> Lines:
    lines: Lines = [(f"jitir {FORMAT_VERSION}", None)]
    for kernel in module.kernels:
        lines += Printer().kernel(kernel)
    return lines + (Printer().kernel(module.host, "host") if module.host else [])


def expr_to_text(expr: Expr) -> str:
    printer = Printer()
    printer.line(printer.expr(expr))
    return "\n".join(text for text, _ in printer.lines)


def stmt_to_text(stmt: Stmt) -> str:
    printer = Printer()
    printer.name_symbols(free_vars(stmt), as_block(stmt))
    for inner in as_block(stmt).stmts:
        printer.stmt(inner)
    return "\n".join(text for text, _ in printer.lines)


def float_text(imm: Imm) -> str:
    """The fewest digits that give the same bits."""
    texts = (repr(float(f"{imm.value:.{digits}g}")) for digits in range(1, 18))
    return next(text for text in texts if float_to_bits(float(text), imm.type) == imm.bits)


class Printer:
    def __init__(self) -> None:
        self.lines: Lines = []
        self.indent = ""
        self.texts: dict[Expr, str] = {}
        self.local: list[Expr] = []  # Nodes whose text uses a `$` name, which ends with its block.
        self.shared = 0
        self.in_body = True

    def line(self, text: str, stmt: Stmt | None = None) -> None:
        self.lines.append((self.indent + text, stmt))

    def name_symbols(self, inputs: list[Symbol], body: Seq) -> None:
        inputs = [symbol for symbol in inputs if symbol not in GRID_VARS]
        self.texts.update(choose_names(inputs, body, lambda symbol: as_identifier(symbol.name), lambda _: ""))

    def kernel(self, kernel: Kernel, role: str = "kernel") -> Lines:
        self.name_symbols([param.symbol for param in kernel.params], kernel.body)
        self.line(f"{role} {kernel.name} {{")
        self.indent, self.in_body = "  ", False
        target = kernel.target
        self.line(
            f"target {target.name} grf={target.grf_bytes} regs={target.regs} reserved={target.reserved} "
            f"int64={'native' if target.native_int64 else 'emulated'}"
            + " backend=onednn" * target.onednn
            + f" simd={target.simd}" * bool(target.simd)
            + f" lacks={','.join(target.lacks)}" * bool(target.lacks)
            + f" model={target.register_model}" * (target.register_model != "scopes")
            + f" compiler={target.compiler}" * bool(target.compiler)
            + "".join(f" price.{name}={price}" for name, price in target.prices.unusual().items())
        )
        if kernel.excused:
            self.line(f"excused {', '.join(kernel.excused)}")
        for param in kernel.params:
            self.line(self.param(param))
        if kernel.threads != (1, 1, 1):
            self.line(f"threads {', '.join(map(str, kernel.threads))}")
        if kernel.grid:
            self.line(f"grid {self.listed(kernel.grid)}")
        self.indent, self.in_body = "", True
        self.block(kernel.body)
        self.line("}")
        return self.lines

    def param(self, param: Param) -> str:
        symbol = param.symbol
        text = f"param {self.expr(symbol)}."
        if isinstance(symbol, Buffer) and symbol.elem:
            text += f"{symbol.elem}[{self.listed(param.shape or [None] * symbol.rank, '?')}]"
            text += f" strides [{self.listed(param.strides, '?')}]" if param.strides else ""
        else:
            text += str(symbol.type)
        text += f" in [{param.range[0]}, {param.range[1]}]" if param.range else ""
        return text + f" align {param.align}" * (param.align > 1) + " restrict" * param.restrict

    def block(self, body: Seq) -> None:
        outer, mark = self.indent, len(self.local)
        self.indent += "  "
        for stmt in body.stmts:
            self.stmt(stmt)
        self.indent = outer
        for node in self.local[mark:]:
            self.texts.pop(node, None)
        del self.local[mark:]

    def stmt(self, stmt: Stmt) -> None:
        try:
            self.line(self.head(stmt) + self.tags(stmt), stmt)
        except EmitError as error:
            raise EmitError(error.cause, stmt.loc) from None
        if isinstance(stmt, Switch):
            self.indent += "  "
            for label, body in zip([*(f"case {value}" for value, _ in stmt.cases), "default"], stmt.blocks):
                self.line(f"{label} {{")
                self.block(body)
                self.line("}")
            self.indent = self.indent[:-2]
        elif stmt.blocks:
            self.block(stmt.blocks[0])
            if isinstance(stmt, If) and stmt.otherwise.stmts:
                self.line("} else {")
                self.block(stmt.otherwise)
        else:
            return
        self.line("}")

    def tags(self, stmt: Stmt) -> str:
        return "".join([f" #{quote(tag, safe='=:')}" for tag in stmt.tags])

    def head(self, stmt: Stmt) -> str:
        """A statement's first line."""
        expr = self.expr
        if isinstance(stmt, Call):
            return f"{stmt.name}({self.listed(stmt.args)}) {stmt.suffix}".rstrip()
        if isinstance(stmt, Let):
            return f"{expr(stmt.var)}.{stmt.var.type} = {expr(stmt.value)}"
        if isinstance(stmt, Store):
            place = self.place(expr(stmt.buffer), stmt.offset, expr(stmt.offset), stmt.type, stmt.stride)
            mask = "" if stmt.mask is None else f", mask = {expr(stmt.mask)}{' [FILL]' * stmt.fill}"
            return f"{place} = {expr(stmt.value)}{mask}"
        if isinstance(stmt, Send):
            return f"{stmt.message.name}({self.listed(self.send_args(stmt))}) {stmt.suffix}".rstrip()
        if isinstance(stmt, Alloc):
            return self.alloc(stmt.buffer)
        if isinstance(stmt, For):
            i, type_ = expr(stmt.var), "" if stmt.var.type is s32 else f".{stmt.var.type}"
            hint = f"[unroll: {stmt.unroll}] " if stmt.unroll else ""
            return f"for ({i}{type_} = {expr(stmt.init)}; {i} < {expr(stmt.bound)}; {i} += {expr(stmt.step)}) {hint}{{"
        if isinstance(stmt, If | Switch | While):
            return f"{type(stmt).__name__.lower()} ({expr(stmt.exprs[0])}) {{"
        if isinstance(stmt, StmtGroup):
            return f"{stmt.label} {{"
        if isinstance(stmt, View):
            start = f"view {expr(stmt.buffer)}.{stmt.buffer.elem} = {expr(stmt.parent)}[{expr(stmt.offset)}]"
            strides = f" strides ({self.listed(stmt.strides)})" if stmt.strides else ""
            return f"{start} sizes ({self.listed(stmt.sizes)}){strides}"
        assert isinstance(stmt, Launch)
        return f"launch {stmt.kernel} grid ({self.listed(stmt.grid)}) args ({self.listed(stmt.args)})"

    def send_args(self, send: Send) -> tuple[Expr | None, ...]:
        return send.memory, send.address, send.data, send.mask, *send.extra

    def alloc(self, buffer: Buffer) -> str:
        name = self.expr(buffer)
        space = "" if buffer.space is space_by_name(name) else f" {buffer.space.value}"
        return f"alloc {name}[{buffer.size}]{space}{f' of {buffer.elem}' if buffer.elem else ''}"

    def listed(self, exprs: Iterable[Expr | None], missing: str = "(nil)") -> str:
        return ", ".join([missing if expr is None else self.expr(expr) for expr in exprs])

    def place(self, buffer: str, offset: Expr, offset_text: str, type_: Type, stride: int) -> str:
        if (
            isinstance(offset, Imm)
            and offset.type is s32
            and stride == type_.bits // 8
            and not offset.bits % type_.size
        ):
            return f"{buffer}.{type_}({offset.bits // type_.size})"
        return f"{buffer}[{offset_text}].{type_}<{stride}>"

    def expr(self, root: Expr) -> str:
        texts = self.texts
        if root in texts:
            return texts[root]
        for node in postorder((root,), texts):
            text = texts[node] = self.spell(node, [texts[child] for child in node.children])
            if node is not root and (len(text) > _LONG_OPERAND or node.depth % SHALLOW == 0):
                self.shorten(node)
            if self.shared and "$" in texts[node]:
                self.local.append(node)
        return texts[root]

    def shorten(self, node: Expr) -> None:
        if self.in_body:
            self.shared += 1
            self.line(f"${self.shared} := {self.texts[node]}")
            self.texts[node] = f"${self.shared}"
        elif len(self.texts[node]) > MAX_ONEDNN_LINE:
            raise EmitError(f"a shape or grid may have at most {MAX_ONEDNN_LINE} characters")

    def spell(self, node: Any, parts: Any) -> str:
        kind = node.__class__
        if kind is Binary and node.op.value not in FUNCTION_OPS:
            return f"({parts[0]} {node.op.value} {parts[1]})"
        if kind is Imm:
            return self.imm(node)
        if kind is Ptr:
            return f"{parts[0]}[{parts[1]}]"
        if kind is Binary or kind is Ternary:
            return f"{node.op.value}({', '.join(parts)})"
        if kind is Cast:
            return f"{node.type}({parts[0]})"
        if kind is Load:
            return self.place(parts[0], node.offset, parts[1], node.type, node.stride)
        if kind is Shuffle:
            return self.shuffle(node, parts)
        if kind is Select:
            return f"({parts[0]} ? {parts[1]} : {parts[2]})"
        if kind is Unary:
            return f"- {parts[0]}" if parts[0][0].isdigit() else f"-{parts[0]}"
        if kind is Dim:
            return f"{node.kind}({parts[0]}, {node.axis})"
        if kind is Header:
            return f"@header[{as_identifier(node.name)}]({', '.join(parts)})"
        if kind is Apply:
            options = f"[{', '.join(map(str, node.options))}]" if node.options else ""
            return f"@{node.name}{options}({', '.join(parts)})"
        return "{}({})".format(*GRID_VARS[node]) if node in GRID_VARS else str(node.name)

    def imm(self, imm: Imm) -> str:
        if imm.type.is_bool:
            return "true" if imm.bits else "false"
        if not imm.type.is_float:
            return str(imm.bits) if Imm(imm.bits) is imm else self.typed(str(imm.bits), imm)
        if not math.isfinite(imm.value):
            return self.typed(f"{imm.bits:#x}", imm)
        return float_text(imm) if imm.type is f32 else self.typed(float_text(imm), imm)

    def typed(self, text: str, imm: Imm) -> str:
        return f"{text}_{imm.type}"

    def shuffle(self, node: Shuffle, parts: Any) -> str:
        lanes = len(node.indices)
        if node.is_broadcast and lanes > 1:
            return f"bcast{lanes}({parts[0]})"
        if lanes > 1 and node.indices == tuple(range(len(parts))) and all(p.type.lanes == 1 for p in node.parts):
            return f"({', '.join(parts)})"
        if lanes == 1 and len(parts) == 1 and isinstance(node.a, Var) and node.a not in GRID_VARS:
            return f"{parts[0]}[{node.indices[0]}]"
        return self.general_shuffle(node, parts)

    def general_shuffle(self, node: Shuffle, parts: Any) -> str:
        return f"shuffle({', '.join(parts)}; {', '.join(map(str, node.indices))})"
