"""Writes one kernel as a function for a device. Host C builds on it."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate
from typing import Any

from jitir.backends import bitcasts, math, products  # noqa: F401 - They give jitir's own calls their code.
from jitir.backends.calls import CallSite
from jitir.backends.expressions import Expressions
from jitir.backends.layout import WIDEST, Layout
from jitir.backends.operators import Code, c_cast, infix, number
from jitir.backends.support import Support, passed_as
from jitir.backends.transfers import write_send, write_store
from jitir.backends.writer import Writer
from jitir.errors import EmitError, JitirError
from jitir.ir.expr import GRID_VARS, LOADS, Buffer, Dim, Expr, Space, Symbol, Var, as_expr, cast
from jitir.ir.intrinsics import intrinsic_named
from jitir.ir.kernel import Kernel
from jitir.ir.shapes import dense_strides, dims_of
from jitir.ir.stmt import Alloc, Call, For, If, Let, Send, Seq, Stmt, StmtGroup, Store, Switch, View, While
from jitir.ir.types import s32, s64, u8
from jitir.ir.walk import let_value, statements


def entry_name(kernel: Kernel) -> str:
    """The prefix keeps a kernel apart from the built-in functions, such as `dot` or `exp`."""
    return f"jitir_{kernel.name}"


def _dim_hint(dim: Dim) -> str:
    return f"{dim.buffer.name}_{dim.kind}{dim.axis}"


def _padded(buffer: Buffer) -> int:
    return max(-(-buffer.size // WIDEST), 1) * WIDEST


def listed(items: list[str], indent: str = "    ") -> str:
    """Arguments or parameters, on lines of their own if there are many."""
    return ", ".join(items) if len(items) <= 4 else f"\n{indent}" + f",\n{indent}".join(items)


class KernelFunction:
    """Its parameters are the kernel's, with a vector's lanes one by one, and then `dims`.

    With `lanes`, each so many of its threads must be one sub-group.
    """

    cores = 1

    def __init__(self, kernel: Kernel, support: Support, lanes: int = 1) -> None:
        self.kernel, self.dialect, self.lanes = kernel, support.dialect, lanes
        self.out, self.layout = Writer(support, lanes > 1), Layout(kernel)
        self.exprs = Expressions(self.out, self.layout)
        self.known = self.exprs.known
        self.dims = [dim for buffer in kernel.buffers for dim in dims_of(buffer) if dim in self.layout.nodes]
        self.parameters: dict[str, str] = {}  # The text that stands before each name.
        self.slm: list[str] = []
        shared = [s.buffer for s in statements(kernel) if isinstance(s, Alloc) and s.buffer.space is Space.SLM]
        *starts, total = accumulate(map(_padded, shared), initial=0)
        self._slm_starts = dict(zip(shared, starts))
        self.dynamic_slm = total if 0 < self.dialect.most_static_slm < total else 0  # Bytes that the launch must give.

    def text(self) -> str:
        self.write_body()
        x, y, z = self.kernel.threads
        most = self.dialect.most_threads
        if any(count > limit for count, limit in zip((x, y, z, x * y * z), most)):
            limits = f"{most[3]} threads, and at most {most[:3]} along its axes"
            raise EmitError(
                f"{self.kernel.name} has groups of {x, y, z}, and in {self.dialect.name} one has up to {limits}"
            )
        slm = [f"  {self.dialect.slm}{declaration}" for declaration in self.slm]
        if self.dynamic_slm:
            slm = [f"  extern {self.dialect.slm}u8 dynamic_slm[] __attribute__((aligned({WIDEST})));"]
        return "\n".join(
            [self._head(), f"void {entry_name(self.kernel)}({self.signature()}) {{", *slm, *self.out.lines, "}"]
        )

    def _head(self) -> str:
        (x, y, z), target = self.kernel.threads, self.kernel.target
        if self.dialect.name == "cuda" and target.compiler == "ptxas":  # Launch bounds would make it ignore the cap.
            return f'extern "C" __global__ __maxnreg__({target.regs_for(x * y * z)})'
        head = self.dialect.kernel_head.format(x=x, y=y, z=z, count=x * y * z)
        if self.dialect.name == "opencl" and self.lanes > 1:
            return f"{head} __attribute__((intel_reqd_sub_group_size({self.lanes})))"
        if self.dialect.name == "opencl" and target.compiler == "igc":
            width = f"__attribute__((intel_reqd_sub_group_size({target.simd})))"
            return f"{head}\n#ifdef cl_intel_required_subgroup_size\n{width}\n#endif"
        return head

    def signature(self, *more: str) -> str:
        return listed([before + name for name, before in self.parameters.items()] + list(more)) or "void"

    def write_body(self) -> None:
        for param in self.kernel.params:
            symbol = param.symbol
            self.known[symbol] = (
                self._buffer(symbol, param.restrict) if isinstance(symbol, Buffer) else self._scalar(symbol)
            )
        for dim in self.dims:
            self.known[dim] = self._parameter(_dim_hint(dim), "s32 ")
        for var, (kind, axis) in GRID_VARS.items():
            if var in self.layout.nodes:
                self.known[var] = self.grid_value(kind, axis)
        self.block(self.kernel.body)

    def _parameter(self, hint: str, before: str) -> Code:
        name = self.out.name(hint)
        self.parameters[name] = before
        return Code(name)

    def _pointer_type(self, buffer: Buffer) -> str:
        return self.dialect.pointer(self.layout.element(buffer).base, buffer.space)

    def _buffer(self, buffer: Buffer, restrict: bool) -> Code:
        pointer, promise = self._pointer_type(buffer), f"{self.dialect.restrict} " * restrict
        if not self.dialect.buffers_take_offsets:
            return self._parameter(buffer.name, pointer + promise)
        start = self._parameter(f"{buffer.name}_buffer", self.dialect.pointer("u8", buffer.space) + promise)
        offset = self._parameter(f"{buffer.name}_offset", "s64 ")
        return Code(self.out.scalar(buffer.name, pointer, c_cast(pointer, infix(start, "+", offset))))

    def _scalar(self, var: Symbol) -> Code:
        type_, lanes = passed_as(var.type), var.type.lanes
        if lanes == 1:
            return self._parameter(var.name, f"{type_} ")
        items = ", ".join(self._parameter(f"{var.name}_{lane}", f"{type_} ").text for lane in range(lanes))
        return Code(f"{self.vector_parameter(var.name, type_.base, items)}[l]")

    # Host C overrides these.

    def vector_parameter(self, hint: str, type_name: str, items: str) -> str:
        return self.out.declare(hint, f"const {type_name} ", f"[] = {{{items}}}")

    def grid_value(self, kind: str, axis: int) -> Code:
        value = self.dialect.grid_values[kind].format(axis=axis, letter="xyz"[axis])
        if self.dialect.name == "opencl" and self.lanes > 1 and kind == "thread_id":
            value = f"get_sub_group_id() * {self.lanes} + get_sub_group_local_id()"
        return self.out.value(f"{kind}{axis}", s32, Code(value))

    def is_kept(self, symbol: Symbol) -> bool:
        return False

    def slm_member(self, name: str) -> str:
        return name

    def barrier(self) -> None:
        self.out.line(self.dialect.barrier)

    def block(self, body: Seq) -> None:
        for stmt in body.stmts:
            try:
                _WRITERS[stmt.__class__](self, stmt)
            except JitirError as error:
                error.loc = error.loc or stmt.loc
                raise

    def _let(self, let: Let) -> None:
        value = let_value(let)
        code = self.exprs.codes([value], value.type.lanes)[value]
        self.known[let.var] = self.out.value(let.var.name, value.type, code, self.is_kept(let.var))

    def _alloc(self, alloc: Alloc) -> None:
        buffer, element = alloc.buffer, self.layout.element(alloc.buffer)
        if self.layout.is_plain(buffer) and buffer.space is Space.REGISTER:
            after = f"[{-(-buffer.size // element.size)}]"
        else:
            after = f"[{_padded(buffer) // element.size}] __attribute__((aligned({WIDEST})))"
        if buffer.space is Space.SLM and self.dynamic_slm:
            start = c_cast(f"{element} *", infix(Code("dynamic_slm"), "+", number(self._slm_starts[buffer])))
            self.known[buffer] = Code(self.out.scalar(buffer.name, f"{element} *", start))
        elif buffer.space is Space.SLM:
            name = self.out.name(buffer.name)
            self.slm.append(f"{element} {name}{after};")
            self.known[buffer] = Code(self.slm_member(name))
        else:
            self.known[buffer] = Code(self.out.declare(buffer.name, f"{element} ", after, self.is_kept(buffer)))
        size, stride = dims_of(buffer)
        self.known[size], self.known[stride] = number(buffer.size // (buffer.elem or u8).size), number(1)

    def _view(self, view: View) -> None:
        buffer, kept = view.buffer, self.is_kept(view.buffer)
        sizes = [cast(s32, size) for size in view.sizes]
        strides = [cast(s32, stride) for stride in view.strides] or list(map(as_expr, dense_strides(sizes)))
        for dim, value in zip(dims_of(buffer), sizes + strides):
            if dim in self.layout.nodes:
                self.known[dim] = self.out.value(_dim_hint(dim), s32, self.exprs.code(value), kept)
        offset = self.exprs.code(cast(s64, view.offset) * (buffer.elem or u8).size)
        start = infix(self.exprs.as_bytes(view.parent, self.known[view.parent]), "+", offset)
        pointer = self._pointer_type(buffer)
        self.known[buffer] = Code(self.out.scalar(buffer.name, pointer, c_cast(pointer, start), kept))

    def _for(self, loop: For) -> None:
        var, kept = loop.var, self.is_kept(loop.var)
        init, bound, step = (cast(var.type, operand) for operand in loop.exprs)
        first = self.exprs.code(init)
        end, stride = (self._fixed(var, role, value, kept) for role, value in (("end", bound), ("step", step)))
        name = self.out.declare(var.name, f"{var.type} ", kept=True) if kept else self.out.name(var.name)
        self.known[var] = Code(name)
        start = f"{name} = {first.text}" if kept else f"{var.type} {name} = {first.text}"
        if loop.unroll == 1 and self.dialect.kernel_head:
            self.out.line('_Pragma("unroll 1")')
        with self.out.block(f"for ({start}; {infix(Code(name), '<', end).text}; {name} += {stride.text})"):
            self.block(loop.body)

    def _fixed(self, counter: Var, role: str, value: Expr, kept: bool) -> Code:
        """A loop's bound or step, which is evaluated once."""
        code = self.exprs.code(value)
        is_plain = value.is_const and value.depth <= 2 if kept else not value.summary & LOADS and value.depth <= 2
        return code if is_plain else self.out.value(f"{counter.name}_{role}", value.type, code, kept)

    def _while(self, loop: While) -> None:
        with self.out.block("for (;;)"):  # The condition may need statements of its own.
            self.out.line(f"if (!({self.exprs.code(loop.cond).at(0).text})) break;")
            self.block(loop.body)

    def _if(self, branch: If) -> None:
        with self.out.block(f"if ({self.exprs.code(branch.cond).at(0).text})"):
            self.block(branch.then)
        if branch.otherwise.stmts:
            with self.out.block("else"):
                self.block(branch.otherwise)

    def _switch(self, switch: Switch) -> None:
        labels = [f"case {self.exprs.operators.integer(case, switch.selector.type).text}:" for case, _ in switch.cases]
        with self.out.block(f"switch ({self.exprs.code(switch.selector).text})"):
            for label, body in zip([*labels, "default:"], switch.blocks):
                with self.out.block(label):
                    self.block(body)
                    self.out.line("break;")

    def _group(self, group: StmtGroup) -> None:
        with self.out.block(comment=group.label):
            self.block(group.body)

    def _call(self, stmt: Call) -> None:
        intrinsic = intrinsic_named(stmt.name)
        if intrinsic.code or intrinsic.run or not intrinsic.is_barrier:
            codes = self.exprs.codes(stmt.exprs)
            args = tuple(None if arg is None else self.exprs.argument(arg, codes[arg]) for arg in stmt.args)
            self.exprs.user_code(CallSite(args, stmt.args, self.out.support).written_by(stmt.name, intrinsic.code))
        if intrinsic.is_barrier:
            self.barrier()


_WRITERS: dict[type[Stmt], Callable[[KernelFunction, Any], None]] = {
    Let: KernelFunction._let,
    Alloc: KernelFunction._alloc,
    View: KernelFunction._view,
    For: KernelFunction._for,
    While: KernelFunction._while,
    If: KernelFunction._if,
    Switch: KernelFunction._switch,
    StmtGroup: KernelFunction._group,
    Call: KernelFunction._call,
    Store: lambda function, store: write_store(function.exprs, store),
    Send: lambda function, send: write_send(function.exprs, send),
}
