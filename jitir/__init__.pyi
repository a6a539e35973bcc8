# The public names. Type checkers read this list, and so does the package when it is imported.

from . import passes as passes, testing as testing
from .algebra.canonical import Algebra as Algebra
from .analysis.dependences import Dependence as Dependence, Dependences as Dependences, dependences as dependences
from .analysis.effects import Access as Access, Effects as Effects, effects as effects, may_overlap as may_overlap
from .analysis.measure import Measured as Measured, overhead as overhead
from .analysis.outline import Block as Block, Outline as Outline, Place as Place
from .analysis.ranges import Ranges as Ranges
from .analysis.registers import peak_bytes as peak_bytes
from .analysis.scoped import ScopedMutator as ScopedMutator
from .analysis.tiling import tiled_loop_info as tiled_loop_info, untiled_shape as untiled_shape
from .backends.calls import CallSite as CallSite
from .backends.lanes.mapping import HardwareThread as HardwareThread
from .backends.runtime.compiled import Compiled as Compiled
from .backends.source import emit as emit, hardware_thread as hardware_thread
from .build.builder import Builder as Builder
from .build.symbolic import from_sympy as from_sympy
from .build.tensors import Registers as Registers, Tensor as Tensor, convert as convert
from .errors import (
    BudgetError as BudgetError,
    EmitError as EmitError,
    IRTypeError as IRTypeError,
    JitirError as JitirError,
    JitirWarning as JitirWarning,
    Location as Location,
    ParseError as ParseError,
    RunError as RunError,
    UsageError as UsageError,
    VerifyError as VerifyError,
)
from .files import (
    parse as parse,
    parse_all as parse_all,
    read as read,
    read_module as read_module,
    stages as stages,
    to_text as to_text,
)
from .fitting.compiling import compile as compile
from .fitting.model import Estimate as Estimate, estimate as estimate
from .fitting.search import Fit as Fit, fit as fit
from .interp.check import check as check
from .interp.run import run as run
from .ir.compare import same as same
from .ir.contexts import ContextKey as ContextKey, ctx_begin as ctx_begin, ctx_end as ctx_end, ukernel as ukernel
from .ir.dots import contract as contract, dot as dot
from .ir.expr import (
    Apply as Apply,
    Binary as Binary,
    Buffer as Buffer,
    Cast as Cast,
    Dim as Dim,
    Expr as Expr,
    Header as Header,
    Imm as Imm,
    Load as Load,
    Ptr as Ptr,
    Select as Select,
    Shuffle as Shuffle,
    Space as Space,
    Ternary as Ternary,
    Unary as Unary,
    Var as Var,
)
from .ir.functions import defined_function as defined_function, opaque as opaque
from .ir.intrinsics import Function as Function, Intrinsic as Intrinsic, register as register
from .ir.kernel import Kernel as Kernel, Module as Module, Param as Param
from .ir.lanes import (
    bitcast as bitcast,
    reduce_lanes as reduce_lanes,
    repeat_lanes as repeat_lanes,
    scan_lanes as scan_lanes,
)
from .ir.make import (
    add3 as add3,
    broadcast as broadcast,
    div_up as div_up,
    group_count as group_count,
    group_id as group_id,
    lane as lane,
    mad as mad,
    maximum as maximum,
    minimum as minimum,
    select as select,
    thread_id as thread_id,
    vector as vector,
)
from .ir.math import (
    abs as abs,
    ceil as ceil,
    cos as cos,
    erf as erf,
    exp as exp,
    exp2 as exp2,
    floor as floor,
    fma as fma,
    log as log,
    pow as pow,
    rcp as rcp,
    rint as rint,
    rsqrt as rsqrt,
    sin as sin,
    sqrt as sqrt,
    tanh as tanh,
    trunc as trunc,
)
from .ir.message import lanes_message as lanes_message, message_named as message_named
from .ir.ops import Op as Op
from .ir.stmt import (
    Alloc as Alloc,
    Call as Call,
    For as For,
    If as If,
    Launch as Launch,
    Let as Let,
    Loop as Loop,
    Send as Send,
    Seq as Seq,
    Stmt as Stmt,
    StmtGroup as StmtGroup,
    Store as Store,
    Switch as Switch,
    View as View,
    While as While,
)
from .ir.target import (
    Prices as Prices,
    Target as Target,
    Xe2 as Xe2,
    XeHPC as XeHPC,
    XeHPG as XeHPG,
    register_target as register_target,
)
from .ir.types import (
    Type as Type,
    bf8 as bf8,
    bf16 as bf16,
    bool_ as bool_,
    f16 as f16,
    f32 as f32,
    f64 as f64,
    hf8 as hf8,
    s4 as s4,
    s8 as s8,
    s16 as s16,
    s32 as s32,
    s64 as s64,
    tf32 as tf32,
    u4 as u4,
    u8 as u8,
    u16 as u16,
    u32 as u32,
    u64 as u64,
)
from .ir.verify import verify as verify
from .ir.visitor import Mutator as Mutator, Visitor as Visitor
from .ir.walk import clone as clone, free_vars as free_vars, statements as statements, substitute as substitute
from .machine.costs import CostModel as CostModel
from .machine.forms import lacking_forms as lacking_forms
from .passes.apply_rules import RuleSet as RuleSet
from .rules.rule import (
    MAX as MAX,
    MIN as MIN,
    Rule as Rule,
    any_floats as any_floats,
    any_ints as any_ints,
    any_masks as any_masks,
    const_floats as const_floats,
    const_ints as const_ints,
    fits as fits,
    is_pow2 as is_pow2,
    no_wrap as no_wrap,
)
