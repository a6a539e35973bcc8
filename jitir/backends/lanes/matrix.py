"""The matrix instructions of NVIDIA and Intel, and the layouts in which they take their operands."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from jitir.backends.addresses import Table
from jitir.backends.calls import CallSite
from jitir.backends.lanes.layouts import LaneLayout
from jitir.backends.lanes.primitives import each_slot
from jitir.ir.dots import Contraction
from jitir.ir.expr import Apply, Buffer, Expr
from jitir.ir.intrinsics import Function, Intrinsic, declare
from jitir.ir.stmt import Call
from jitir.ir.types import Type, bf16, f16


@attrs.frozen
class MatrixUnit:
    """One instruction multiplies m by k with k by n. For each of A, B and C, `fragments` has the bits of an
    element's indices that a lane's number gives, and then those that its slot gives."""

    width: int
    m: int
    n: int
    k: int
    fragments: tuple[str, str, str]
    define: Callable[[CallSite, str], None]  # Defines `matrix_step_TYPE(c, a, b)`, which adds to c.

    def takes(self, shape: Contraction, operand: Type) -> bool:
        extents = zip(shape[:3], (self.m, self.n, self.k))
        return operand.elem in (f16, bf16) and all(mine <= size and not size & size - 1 for size, mine in extents)

    def layouts(self, shape: Contraction) -> list[LaneLayout]:
        """Of the accumulator, A and B. After one fragment's slots come the next ones along k, or for C along n."""
        index = {
            "a": lambda m=0, k=0: shape.a_index(m, k),
            "b": lambda n=0, k=0: shape.b_index(k, n),
            "c": lambda m=0, n=0: m * shape.n + n,
        }
        found = []
        for name, fragment, axes in zip("abc", self.fragments, ("km", "kn", "nm")):
            sizes = [getattr(shape, axis) for axis in axes]
            lanes, slots = (part.split() for part in fragment.split("|"))
            slots += [f"{axis}{bit}" for axis, size in zip(axes, sizes) for bit in range(size.bit_length() - 1)]
            place: Any = index[name]
            bits = [[place(**{word[0]: 1 << int(word[1:])}) for word in words] for words in (lanes, slots)]
            found.append(LaneLayout.of(sizes[0] * sizes[1], *bits))
        return [found[2], *found[:2]]


def _define_mma(site: CallSite, type_: str) -> None:
    site.define(f"""#ifdef __CUDA_ARCH__
static __device__ inline void matrix_step_{type_}(f32 *c, const u32 *a, const u32 *b) {{
  asm("mma.sync.aligned.m16n8k16.row.col.f32.{type_}.{type_}.f32 "
      "{{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}}
#endif""")


def _define_dpas(a_type: str, a_words: int) -> Callable[[CallSite, str], None]:
    def define(site: CallSite, type_: str) -> None:
        builtin = f"intel_sub_group_{type_}_{type_}_matrix_mad_k16"
        site.define(f"float8 __attribute__((overloadable)) {builtin}({a_type}8 a, int8 b, float8 c);")
        # With vload, IGC leaves the arrays in memory.
        a, b, c = (", ".join(f"{name}[{at}]" for at in range(count)) for name, count in zip("abc", (a_words, 8, 8)))
        results = " ".join(f"c[{at}] = sum.s{at};" for at in range(8))
        site.define_function(f"""void matrix_step_{type_}(f32 *c, const u32 *a, const u32 *b) {{
  const float8 sum = {builtin}(
      as_{a_type}8((uint{a_words})({a})),
      as_int8((uint8)({b})),
      (float8)({c}));
  {results}
}}""")

    return define


MMA = MatrixUnit(
    32, 16, 8, 16, ("k1 k2 m0 m1 m2 | k0 m3 k3", "k1 k2 n0 n1 n2 | k0 k3", "n1 n2 m0 m1 m2 | n0 m3"), _define_mma
)
DPAS = {
    8: MatrixUnit(
        8, 8, 8, 16, ("k1 k2 k3 | k0 m0 m1 m2", "n0 n1 n2 | k0 k1 k2 k3", "n0 n1 n2 | m0 m1 m2"), _define_dpas("int", 8)
    ),
    16: MatrixUnit(
        16,
        8,
        16,
        16,
        ("k0 k1 k2 k3 | m0 m1 m2", "n0 n1 n2 n3 | k0 k1 k2 k3", "n0 n1 n2 n3 | m0 m1 m2"),
        _define_dpas("short", 4),
    ),
}
_UNITS = {unit.width: unit for unit in (MMA, *DPAS.values())}


def _product_code(site: CallSite) -> str:
    width, type_, *extents = list[Any](site.options)
    unit, (c, a, b) = _UNITS[width], site.args
    unit.define(site, type_)
    rows, columns, depth = (size // mine for size, mine in zip(extents, (unit.m, unit.n, unit.k)))
    in_c, in_a, in_b = unit.m * unit.n // width, unit.m * unit.k // width // 2, unit.n * unit.k // width // 2
    loops = "\n".join(
        f'_Pragma("unroll") for (int {name} = 0; {name} < {count}; ++{name})'
        for name, count in (("_k", depth), ("_m", rows), ("_n", columns))
    )
    operands = f"{a} + (_m * {depth} + _k) * {in_a}, {b} + (_n * {depth} + _k) * {in_b}"
    step = f"  matrix_step_{type_}({site.result} + (_m * {columns} + _n) * {in_c}, {operands});"
    return "\n".join([each_slot(rows * columns * in_c, f"{site.result}[@] = {c}[@];"), loops, step])


def _load_matrices_code(site: CallSite) -> str:
    offsets, _, is_transposed = list[Any](site.operands[2:])
    name, form = ("load_matrices_transposed", ".trans") if is_transposed.bits else ("load_matrices", "")
    site.define(f"""#ifdef __CUDA_ARCH__
static __device__ inline void {name}(u32 *to, const u8 *row) {{
  asm volatile("ldmatrix.sync.aligned.m8n8.x4{form}.shared.b16 {{%0, %1, %2, %3}}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"((u32)__cvta_generic_to_shared(row)) : "memory");
}}
#endif""")
    return each_slot(offsets.type.lanes, f"{name}((u32 *){site.args[1]} + 4 * @, {site.args[0]} + {site.args[2]}[@]);")


_PRODUCT = declare(Function("lane product", lambda types, options: types[0], code=_product_code, in_place=True))
_LOAD_MATRICES = declare(Intrinsic("jitir.lanes.load_matrices", (1,), code=_load_matrices_code))


def product(unit: MatrixUnit, shape: Contraction, operand: Type, acc: Expr, a_words: Expr, b_words: Expr) -> Expr:
    return Apply(_PRODUCT.name, (acc, a_words, b_words), (unit.width, operand.base, *shape[:3]))


def matrix_rows(table: Table) -> list[tuple[bool, Any]]:
    """The ways in which `ldmatrix` could fill slots with these 16-bit elements: whether it transposes, and for each
    instruction and lane the 8 elements that must lie side by side at the address which that lane gives."""
    if table.shape[1] != MMA.width or len(table) % 8:
        return []
    # The axes: instruction, matrix, half of a register, lane / 4, lane % 4.
    table = table.reshape(-1, 4, 2, 8, 4)
    orders = {False: (0, 1, 3, 4, 2), True: (0, 1, 4, 2, 3)}
    return [(flip, np.transpose(table, order).reshape(-1, MMA.width, 8)) for flip, order in orders.items()]


def load_matrices(memory: Buffer, data: Expr, offsets: Expr, is_transposed: bool) -> Call:
    return Call(_LOAD_MATRICES.name, [memory, data, offsets, 16, int(is_transposed)])
