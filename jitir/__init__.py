"""jitir: immutable GPU JIT IR, and rewrites that keep behaviour and a register budget."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jitir.errors import (
    BudgetError,
    EmitError,
    IRTypeError,
    JitirError,
    Location,
    ParseError,
    RunError,
    UsageError,
    VerifyError,
)
from jitir.ir.compare import same
from jitir.ir.expr import (
    Apply,
    Binary,
    Buffer,
    Cast,
    Dim,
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
)
from jitir.ir.intrinsics import Function, Intrinsic, register
from jitir.ir.kernel import Kernel, Module, Param
from jitir.ir.make import (
    add3,
    broadcast,
    div_up,
    group_count,
    group_id,
    lane,
    mad,
    maximum,
    minimum,
    select,
    thread_id,
    vector,
)
from jitir.ir.message import lanes_message, message_named
from jitir.ir.ops import Op
from jitir.ir.stmt import Alloc, Call, For, If, Launch, Let, Send, Seq, Stmt, StmtGroup, Store, Switch, View
from jitir.ir.target import Target, Xe2, XeHPC, XeHPG, register_target
from jitir.ir.types import Type, bf16, bool_, f16, f32, f64, s8, s16, s32, s64, u8, u16, u32, u64
from jitir.ir.verify import verify
from jitir.ir.visitor import Mutator, Visitor
from jitir.ir.walk import clone, free_vars, statements, substitute

if TYPE_CHECKING:
    from jitir.analysis.measure import overhead
    from jitir.analysis.ranges import Ranges
    from jitir.analysis.registers import peak_bytes
    from jitir.backends.calls import CallSite
    from jitir.backends.runtime.compiled import Compiled, compile
    from jitir.backends.source import emit
    from jitir.build.builder import Builder
    from jitir.build.tensors import Registers, Tensor, convert
    from jitir.interp.check import check
    from jitir.interp.run import run
    from jitir.text.printer import to_text
    from jitir.text.reader import parse, parse_all, read, read_module, stages

# These load on first use, which keeps numpy and the parser out of `import jitir`.
_LAZY = {
    "analysis.measure": ("overhead",),
    "analysis.ranges": ("Ranges",),
    "analysis.registers": ("peak_bytes",),
    "backends.calls": ("CallSite",),
    "backends.runtime.compiled": ("Compiled", "compile"),
    "backends.source": ("emit",),
    "build.builder": ("Builder",),
    "build.tensors": ("Registers", "Tensor", "convert"),
    "interp.check": ("check",),
    "interp.run": ("run",),
    "text.printer": ("to_text",),
    "text.reader": ("parse", "parse_all", "read", "read_module", "stages"),
}


def __getattr__(name: str) -> Any:
    if name in ("passes", "testing"):
        return import_module(f"jitir.{name}")
    for module, names in _LAZY.items():
        if name in names:
            value = globals()[name] = getattr(import_module(f"jitir.{module}"), name)
            return value
    raise AttributeError(f"module 'jitir' has no attribute {name!r}")


__all__ = [
    "Alloc",
    "Apply",
    "Binary",
    "BudgetError",
    "Buffer",
    "Builder",
    "Call",
    "CallSite",
    "Cast",
    "Compiled",
    "Dim",
    "EmitError",
    "Expr",
    "For",
    "Function",
    "IRTypeError",
    "If",
    "Imm",
    "Intrinsic",
    "JitirError",
    "Kernel",
    "Launch",
    "Let",
    "Load",
    "Location",
    "Module",
    "Mutator",
    "Op",
    "Param",
    "ParseError",
    "Ptr",
    "Ranges",
    "Registers",
    "RunError",
    "Select",
    "Send",
    "Seq",
    "Shuffle",
    "Space",
    "Stmt",
    "StmtGroup",
    "Store",
    "Switch",
    "Target",
    "Tensor",
    "Ternary",
    "Type",
    "Unary",
    "UsageError",
    "Var",
    "VerifyError",
    "View",
    "Visitor",
    "Xe2",
    "XeHPC",
    "XeHPG",
    "add3",
    "bf16",
    "bool_",
    "broadcast",
    "check",
    "clone",
    "compile",
    "convert",
    "div_up",
    "emit",
    "f16",
    "f32",
    "f64",
    "free_vars",
    "group_count",
    "group_id",
    "lane",
    "lanes_message",
    "mad",
    "maximum",
    "message_named",
    "minimum",
    "overhead",
    "parse",
    "parse_all",
    "peak_bytes",
    "read",
    "read_module",
    "register",
    "register_target",
    "run",
    "s8",
    "s16",
    "s32",
    "s64",
    "same",
    "select",
    "stages",
    "statements",
    "substitute",
    "thread_id",
    "to_text",
    "u8",
    "u16",
    "u32",
    "u64",
    "vector",
    "verify",
]
