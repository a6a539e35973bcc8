"""Everything in which host C, OpenCL C and CUDA differ, but for the frame around a kernel's body."""

from __future__ import annotations

import re
from collections.abc import Mapping

import attrs

from jitir.errors import UsageError
from jitir.ir.expr import Space

_C_WORDS = """
    alignas alignof asm auto bool break case char const constexpr continue default do double else enum extern
    false float for goto if inline int long main nullptr register restrict return short signed sizeof static
    static_assert struct switch thread_local true typedef typeof typeof_unqual union unsigned void volatile while
    defined errno i386 linux unix stdin stdout stderr math_errhandling
"""
_OPENCL_WORDS = """
    complex constant generic global imaginary kernel local pipe private read_only read_write uniform vec_step
    write_only (bool|u?char|u?short|u?int|u?long|half|float|double|quad)(\\d+(x\\d+)?)? (cl|cles|CLK?|atomic|memory)_.*
"""
_CUDA_WORDS = """
    and and_eq bitand bitor catch class co_await co_return co_yield compl concept const_cast consteval constinit
    decltype delete dynamic_cast explicit export friend mutable namespace new noexcept not not_eq operator or or_eq
    private protected public reinterpret_cast requires static_cast template this throw try typeid typename using
    virtual xor xor_eq blockDim blockIdx gridDim threadIdx warpSize cuda[A-Z].*
"""
# Headers and compilers define types that end in _t, and macros in capitals. The emitter's types have the IR's names.
_NOT_OURS = r".*_t [A-Z][A-Z0-9_]{2,} [suf](8|16|32|64)"


def _any_of(*words: str) -> re.Pattern[str]:
    return re.compile("|".join(" ".join(words).split()))


@attrs.frozen(kw_only=True)
class Dialect:
    name: str
    preamble: str
    reserved: re.Pattern[str]
    long: str = "long long"  # The signed 64-bit type.
    long_suffix: str = "LL"
    helper: str = "static inline"  # Stands before a helper function.
    qualifiers: Mapping[Space, str] = attrs.Factory(dict)  # Stand before the type that a pointer leads to.
    lane_loop_hint: str = '_Pragma("unroll")'
    multiplies: Mapping[str, str] = attrs.Factory(dict)  # Functions for where no pragma forbids contraction.
    # The rest is for devices, where threads really run side by side.
    kernel_head: str = ""
    restrict: str = "restrict"
    buffers_take_offsets: bool = False  # A buffer cannot start just anywhere, so a byte offset follows it.
    slm: str = ""
    most_static_slm: int = 0  # Bytes, where a kernel that needs more must get them from its launch.
    grid_values: Mapping[str, str] = attrs.Factory(dict)
    barrier: str = ""
    most_threads: tuple[int, ...] = ()  # Along each axis and in all, where the language itself has a limit.
    atomics: Mapping[tuple[str, str], str] = attrs.Factory(dict)  # Others go through `compare_and_swap`.
    compare_and_swap: Mapping[int, str] = attrs.Factory(dict)

    def pointer(self, type_name: str, space: Space) -> str:
        """The type of a pointer, ready for a name to follow."""
        return f"{self.qualifiers.get(space, '')}{type_name} *"


# GCC would turn a copy of lanes into narrow moves, which stall the wide loads that follow.
C = Dialect(
    name="c",
    preamble="""\
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("fp-contract=off", "no-tree-loop-distribute-patterns")
#else
#pragma STDC FP_CONTRACT OFF
#endif
#include <stdbool.h>
#include <stdlib.h>""",
    reserved=_any_of(_C_WORDS, _NOT_OURS),
    lane_loop_hint='_Pragma("GCC unroll 1")',  # A loop that is unrolled early is no longer vectorised.
)

OPENCL = Dialect(
    name="opencl",
    preamble="#pragma OPENCL FP_CONTRACT OFF",
    reserved=_any_of(_C_WORDS, _OPENCL_WORDS, _NOT_OURS),
    long="long",
    long_suffix="L",
    qualifiers={Space.GLOBAL: "__global ", Space.SLM: "__local "},
    kernel_head="__kernel __attribute__((reqd_work_group_size({x}, {y}, {z})))",
    buffers_take_offsets=True,
    slm="__local ",
    grid_values={
        "group_id": "get_group_id({axis})",
        "group_count": "get_num_groups({axis})",
        "thread_id": "get_local_id({axis})",
    },
    barrier="barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);",
    atomics={(f"atomic_{op}", base): f"atomic_{op}" for op in ("add", "min", "max") for base in ("s32", "u32")},
    compare_and_swap={32: "atomic_cmpxchg", 64: "atom_cmpxchg"},
)

CUDA = Dialect(
    name="cuda",
    preamble="",
    reserved=_any_of(_C_WORDS, _CUDA_WORDS, _NOT_OURS),
    helper="static __device__ inline",
    multiplies={"f32": "__fmul_rn", "f64": "__dmul_rn"},
    kernel_head='extern "C" __global__ __launch_bounds__({count})',
    restrict="__restrict__",
    slm="__shared__ ",
    most_static_slm=48 << 10,
    grid_values={"group_id": "blockIdx.{letter}", "group_count": "gridDim.{letter}", "thread_id": "threadIdx.{letter}"},
    barrier="__syncthreads();",
    most_threads=(1024, 1024, 64, 1024),
    # atomicAdd has no form for s64, and flushes the denormals of f32.
    atomics={
        (f"atomic_{op}", base): f"atomic{op.title()}"
        for op in ("add", "min", "max")
        for base in ("s32", "u32", "s64", "u64")
        if (op, base) != ("add", "s64")
    },
    compare_and_swap={32: "atomicCAS", 64: "atomicCAS"},
)

DIALECTS = {dialect.name: dialect for dialect in (C, OPENCL, CUDA)}
BACKEND_OF = {"ptxas": "cuda", "igc": "opencl"}  # The dialect that each GPU vendor's compiler takes.


def dialect_named(name: str) -> Dialect:
    if name not in DIALECTS:
        raise UsageError(f"unknown back end {name!r}; the choices are {', '.join(DIALECTS)}")
    return DIALECTS[name]
