"""The code of the operations that hold a schedule in place. Each PTX form has a plain definition for a host."""

from __future__ import annotations

from jitir.backends.calls import CallSite
from jitir.ir.expr import Imm
from jitir.ir.intrinsics import implement
from jitir.ir.pins import FENCE, HIDDEN, PINNED

_CONSTRAINTS = {"f32": "f", "f64": "d", "s32": "r", "u32": "r", "s64": "l", "u64": "l"}
_OPENCL_TYPES = {"f32": "float", "f64": "double", "s32": "int", "u32": "uint", "s64": "long", "u64": "ulong"}


def define_ptx(site: CallSite, head: str, on_device: str, on_host: str) -> None:
    site.define_function(f"{head} {{\n#ifdef __CUDA_ARCH__\n  {on_device}\n#else\n  {on_host}\n#endif\n}}")


def _pinned(site: CallSite) -> str:
    load, address = site.operands[0], site.address
    if site.dialect == "c" or load is None or not address:
        return str(site.args[0])
    type_ = load.type
    if site.dialect == "opencl":
        return f"(*(volatile __global {type_} *){address})"
    # ptxas merges two plain loads of one address, but not two relaxed ones. A volatile one would go past L1.
    operands = f'"={_CONSTRAINTS[type_.base]}"(x) : "l"(__cvta_generic_to_global(at))'
    ptx = f'{type_} x;\n  asm volatile("ld.relaxed.cta.global.{type_} %0, [%1];" : {operands});\n  return x;'
    define_ptx(site, f"{type_} pinned_{type_}(const {type_} *at)", ptx, "return *at;")
    return f"pinned_{type_}({address})"


def _hidden(site: CallSite) -> str:
    constant, value, copy = site.operands[0], str(site.args[0]), site.options[0]
    if site.dialect == "c" or not isinstance(constant, Imm) or "bits_as" in value:
        return value
    type_, bits = constant.type, constant.bits % (1 << constant.type.bits)
    if site.dialect == "opencl":  # A group's number is below the count of groups, but the compiler does not know.
        zero = f"sub_sat(sub_sat((uint)get_group_id(0), (uint)get_num_groups(0)), {int(copy) % 4096}u)"
        return f"as_{_OPENCL_TYPES[type_.base]}({bits:#x}u{'l' * (type_.bits == 64)} ^ {zero})"
    name = f"jitir_hidden_{type_}_{bits:x}_{copy}"  # The host could change it, so it is not folded.
    site.define(f"#ifdef __CUDA_ARCH__\n__constant__\n#endif\n{type_} {name} = {value};")
    return name


def _fence(site: CallSite) -> str:
    if site.dialect != "cuda":
        return ""
    # ptxas moves nothing across this signal to the profiler, which is one instruction and has no other effect.
    define_ptx(site, "void schedule_fence()", 'asm volatile("pmevent 0;");', "")
    return "schedule_fence();"


implement(PINNED, expression=_pinned)
implement(HIDDEN, expression=_hidden)
implement(FENCE, code=_fence)
