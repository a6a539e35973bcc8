"""The operations of a warp or a sub-group. They exist only between `distribute` and the emitter.

The first arguments of each call that moves data are the memory, the registers, the offsets and the bytes at each.
"""

from __future__ import annotations

from typing import Any

from jitir.backends.calls import CallSite
from jitir.backends.products import multiply_add
from jitir.backends.support import held_as
from jitir.ir.expr import Apply, Buffer, Expr, Imm, Space, buffer_of
from jitir.ir.intrinsics import Function, Intrinsic, declare
from jitir.ir.stmt import Call
from jitir.ir.types import bf16, common_lanes, f32, u32

WARP = 32
_WORDS = {4: "u32", 8: "uint2", 16: "uint4"}


def _members(width: object) -> str:
    """Several threads of the IR may share a warp, and take different branches."""
    ones = (1 << int(str(width))) - 1
    return f"{ones:#x}u" if width == WARP else f"{ones:#x}u << (threadIdx.x & {WARP - int(str(width))})"


def each_slot(count: int, statement: str) -> str:
    """A statement in which `@` stands for the index of a slot."""
    if count == 1:
        return statement.replace("[@]", "").replace("@", "0")
    return f'_Pragma("unroll") for (int _at = 0; _at < {count}; ++_at) {statement.replace("@", "_at")}'


def _slot(site: CallSite, at: int) -> str:
    operand: Any = site.operands[at]
    return f"{site.args[at]}{'[@]' * (operand.type.lanes > 1)}"


def _shuffle_code(site: CallSite) -> str:
    operand: Any = site.operands[0]
    (width, suffix), type_ = site.options, held_as(operand.type)
    value, source = f"(s32){_slot(site, 0)}" if type_.bits < 32 else _slot(site, 0), site.args[1]
    if site.dialect == "cuda":
        moved = f"__shfl{suffix}_sync({_members(width)}, {value}, {source}, {width})"
    else:
        moved = f"sub_group_shuffle{suffix}({value}, (u32){source})"
    return each_slot(operand.type.lanes, f"{site.result}[@] = {moved};")


def _ballot_code(site: CallSite) -> str:
    (width,), bit = site.options, site.args[0]
    if site.dialect == "opencl":
        return f"{site.result} = sub_group_reduce_add((u32){bit} << get_sub_group_local_id());"
    return f"{site.result} = __ballot_sync({_members(width)}, {bit}) >> (threadIdx.x & {WARP - int(width)});"


def _sync_code(site: CallSite) -> str:
    width: Any = site.operands[0]
    if site.dialect == "opencl":
        return "sub_group_barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"
    return f"__syncwarp({_members(width.bits)});"


def _predicated_load(site: CallSite, size: int) -> str:
    """Given `if (enabled)`, NVRTC branches round each load, and may copy all that follows."""
    count, name = size // 4, f"load_if_{size}"
    words, vector = ", ".join(f"%{at}" for at in range(count)), f".v{count}" * (count > 1)
    outputs = ", ".join(f'"+r"(to[{at}])' for at in range(count))
    site.define_function(f"""void {name}(u32 *to, const u8 *from, bool enabled) {{
  for (int at = 0; at < {count}; ++at) to[at] = 0;
#ifdef __CUDA_ARCH__
  asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{count + 1}, 0; @p ld.global{vector}.b32 {{{words}}}, [%{count}]; }}"
               : {outputs} : "l"(__cvta_generic_to_global(from)), "r"((int)enabled) : "memory");
#else
  if (enabled) *({_WORDS[size]} *)to = *(const {_WORDS[size]} *)from;
#endif
}}""")
    return name


def _move_code(site: CallSite, is_load: bool) -> str:
    memory, _, offsets, size_operand, mask = list[Any](site.operands)
    size, space = size_operand.bits, buffer_of(memory).space
    count, pointer = size // 4, site._support.dialect.pointer(_WORDS[size], space)
    address, words = f"{site.args[0]} + {_slot(site, 2)}", f"((u32 *){site.args[1]} + {count} * @)"
    enabled = "true" if mask is None else _slot(site, 4)
    parts = [f"_words.{letter}" for letter in "xyzw"[:count]] if count > 1 else ["_words"]
    if is_load and mask is not None and site.dialect == "cuda" and space is Space.GLOBAL:
        statement = f"{_predicated_load(site, size)}({words}, {address}, {enabled});"
    elif is_load:
        copies = " ".join(f"{words}[{at}] = {part};" for at, part in enumerate(parts))
        zeros = " ".join(f"{part} = 0;" for part in parts)
        statement = f"{{ {_WORDS[size]} _words; {zeros} if ({enabled}) _words = *({pointer})({address}); {copies} }}"
    else:
        copies = " ".join(f"{part} = {words}[{at}];" for at, part in enumerate(parts))
        statement = f"if ({enabled}) {{ {_WORDS[size]} _words; {copies} *({pointer})({address}) = _words; }}"
    return each_slot(offsets.type.lanes, statement.replace("if (true) ", ""))


def _block_load_code(site: CallSite) -> str:
    memory, _, offsets, size, is_intel_gpu = list[Any](site.operands)
    space, type_, is_short = buffer_of(memory).space, f"u{8 * size.bits}", size.bits == 2
    name, pointer = f"block_load_{type_}_{space.value}{is_intel_gpu.bits}", site._support.dialect.pointer(type_, space)
    builtin, extensions = "intel_sub_group_block_read" + "_us" * is_short, ["subgroups" + "_short" * is_short]
    if space is Space.SLM and is_intel_gpu.bits:  # ocloc has this form, and does not announce it.
        site.define(f"{type_} __attribute__((overloadable)) {builtin}(const {pointer}first);")
    elif space is Space.SLM:
        extensions.append("subgroup_local_block_io")
    site.define_function(f"""{type_} {name}({pointer}first) {{
#if {" && ".join(f"defined(cl_intel_{each})" for each in extensions)}
  return {builtin}(first);
#else
  return first[get_sub_group_local_id()];
#endif
}}""")
    load, count = f"{name}(({pointer})({site.args[0]} + {_slot(site, 2)}))", offsets.type.lanes
    if is_short and count % 2 == 0:  # Packed at once, a pair takes one register.
        pair = ", ".join(load.replace("@", at) for at in ("2 * @", "2 * @ + 1"))
        return each_slot(count // 2, f"*((u32 *){site.args[1]} + @) = as_uint((ushort2)({pair}));")
    return each_slot(count, f"*(({type_} *){site.args[1]} + @) = {load};")


def _bf16_step_expression(site: CallSite) -> str:
    return multiply_add(site, bf16, f"flushed_f32({site.args[0]})", *map(str, site.args[1:]))


# No text can spell these functions' names, so they stay inside the emitter.
_SHUFFLE = declare(Function("lane shuffle", lambda types, options: types[0], code=_shuffle_code, in_place=True))
_BALLOT = declare(Function("lane ballot", lambda types, options: u32, code=_ballot_code))
_BF16_STEP = declare(
    Function("bf16 step", lambda types, _: f32.x(common_lanes(*types)), expression=_bf16_step_expression)
)
_SYNC = declare(Intrinsic("jitir.lanes.sync", (), code=_sync_code))
_LOAD = declare(Intrinsic("jitir.lanes.load", (1,), code=lambda site: _move_code(site, True)))
_BLOCK_LOAD = declare(Intrinsic("jitir.lanes.block_load", (1,), code=_block_load_code))
_STORE = declare(Intrinsic("jitir.lanes.store", (0,), code=lambda site: _move_code(site, False)))


def shuffle(value: Expr, source: Expr, width: int) -> Expr:
    """The slots as the lane `source` has them."""
    return Apply(_SHUFFLE.name, (value, source), (width, ""))


def shuffle_xor(value: Expr, flipped: int, width: int) -> Expr:
    return Apply(_SHUFFLE.name, (value, Imm(flipped)), (width, "_xor"))


def ballot(bit: Expr, width: int) -> Expr:
    return Apply(_BALLOT.name, (bit,), (width,))


def bf16_step(acc: Expr, x: Expr, y: Expr) -> Expr:
    """One term of a dot."""
    return Apply(_BF16_STEP.name, (acc, x, y))


def sync(width: int) -> Call:
    """Orders the lanes' accesses before it with those after it."""
    return Call(_SYNC.name, [width])


def block_load(memory: Buffer, data: Expr, offsets: Expr, size: int, is_intel_gpu: bool) -> Call:
    """From each offset, which all lanes share, the lanes take `size` bytes in turn. Only OpenCL has it."""
    return Call(_BLOCK_LOAD.name, [memory, data, offsets, size, int(is_intel_gpu)])


def wide_move(is_load: bool, memory: Buffer, data: Expr, offsets: Expr, mask: Expr | None, size: int) -> Call:
    """Moves `size` aligned bytes at each offset. A disabled load gives zeros."""
    return Call((_LOAD if is_load else _STORE).name, [memory, data, offsets, size, mask])
