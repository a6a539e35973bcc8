"""Writes one kernel as host C, in which a group's threads take turns from barrier to barrier."""

from __future__ import annotations

from bisect import bisect_left
from math import prod

from jitir.analysis.effects import operation_effects
from jitir.analysis.outline import Outline
from jitir.analysis.registers import last_uses
from jitir.backends.function import KernelFunction, entry_name
from jitir.backends.operators import Code
from jitir.backends.support import Support
from jitir.ir.expr import Buffer, Expr, Symbol
from jitir.ir.kernel import Kernel
from jitir.ir.stmt import For

_KINDS = ("group_id", "group_count", "thread_id")
_STACK_BYTES = 1 << 16  # Register buffers beyond this total go into the frame, which is on the heap.


def _across_barriers(kernel: Kernel) -> set[Expr]:
    """The symbols whose value is still needed after a barrier."""
    outline = Outline(kernel)
    uses = last_uses(outline)
    barriers = [p.at for p in outline.places if operation_effects(p.stmt).is_barrier]
    found: set[Expr] = set()
    for place in outline.places:
        if (symbol := place.stmt.binds) is not None:
            last = place if isinstance(place.stmt, For) else uses.get(symbol, place).within(place.block)
            if bisect_left(barriers, place.at) < bisect_left(barriers, last.end + 1):
                found.add(symbol)
    return found


def _struct(name: str, members: list[str]) -> list[str]:
    return ["typedef struct {", *(f"  {member}" for member in members), f"}} {name};", ""]


def _loops(counters: list[str], bounds: list[str], indent: str) -> list[str]:
    """Axis 0 changes fastest."""
    heads = [f"for (s32 {counter} = 0; {counter} < {bound}; ++{counter})" for counter, bound in zip(counters, bounds)]
    return [indent + head for head in reversed(heads)]


class HostFunction(KernelFunction):
    """A thread is a function that returns at each barrier, and is called again to go on from there.

    What it needs afterwards lives in its frame. The entry point also takes the three extents of the grid,
    and returns 0, or 1 if it is out of memory.
    """

    def __init__(self, kernel: Kernel, support: Support, cores: int = 1) -> None:
        super().__init__(kernel, support)
        self.cores = cores
        self._takes_turns = prod(kernel.threads) > 1
        self._kept = _across_barriers(kernel) if self._takes_turns else set()
        self._barriers = self._stack_bytes = 0
        self._setup: list[str] = []
        self._grid_values: list[str] = []

    def vector_parameter(self, hint: str, type_name: str, items: str) -> str:
        name = super().vector_parameter(hint, type_name, items)
        self._setup.append(self.out.lines.pop())  # It must stand before the jump that resumes a thread.
        return name

    def grid_value(self, kind: str, axis: int) -> Code:
        self._grid_values.append(f"{kind}{axis}")
        return Code(f"{kind}{axis}")

    def is_kept(self, symbol: Symbol) -> bool:
        size = symbol.size if isinstance(symbol, Buffer) else 0
        if symbol in self._kept or (size and self._stack_bytes + size > _STACK_BYTES):
            return True
        self._stack_bytes += size
        return False

    def slm_member(self, name: str) -> str:
        return f"slm->{name}"

    def barrier(self) -> None:
        if self._takes_turns:
            self._barriers += 1
            self.out.line(f"return {self._barriers};  // barrier")
            self.out.line(f"after_barrier{self._barriers}:;")

    def text(self) -> str:
        self.write_body()
        name, lines = self.kernel.name, list[str]()
        state = {f"s32 {value}": value for value in self._grid_values}  # Each parameter, and its argument.
        memory = []
        if self.slm:
            lines += _struct(f"slm_of_{name}", self.slm)
            state[f"slm_of_{name} *restrict slm"] = "&group->slm"
            memory.append(f"slm_of_{name} slm;")
        if self.out.frame:
            x, y, z = self.kernel.threads if self._barriers else (1, 1, 1)
            lines += _struct(f"frame_of_{name}", self.out.frame)
            mine = "thread_id2][thread_id1][thread_id0" if self._barriers else "0][0][0"
            state[f"frame_of_{name} *restrict self"] = f"&group->frames[{mine}]"
            memory.append(f"frame_of_{name} frames[{z}][{y}][{x}];")
        if self._barriers:
            state["int barrier"] = "barrier"
            jumps = (f"  if (barrier == {at}) goto after_barrier{at};" for at in range(1, self._barriers + 1))
            self._setup += jumps
        lines += [f"static inline int thread_of_{name}({self.signature(*state)}) {{", *self._setup, *self.out.lines]
        turn = f"thread_of_{name}({', '.join([*self.parameters, *state.values()])})"
        return "\n".join([*lines, "  return 0;", "}", "", *self._entry(turn, memory)])

    def _entry(self, turn: str, memory: list[str]) -> list[str]:
        groups, counts, threads = ([f"{kind}{axis}" for axis in range(3)] for kind in _KINDS)
        sizes = [f"s32 {name}" for name in [*counts, *["grid_part"] * (self.cores > 1)]]
        lines = [f"int {entry_name(self.kernel)}({self.signature(*sizes)}) {{"]
        if memory:
            lines += [f"  struct {{ {' '.join(memory)} }} *group = malloc(sizeof *group);", "  if (!group) return 1;"]
        if self.cores > 1:
            share = f"((s64){' * '.join(counts)} + {self.cores - 1}) / {self.cores}"
            lines += [f"  const s64 grid_share = {share};", "  s64 grid_at = -grid_part * grid_share;"]
        lines += _loops(groups, counts, "  ")
        lines += ["  if ((u64)grid_at++ < (u64)grid_share)"] * (self.cores > 1)
        each_thread = _loops(threads, [str(count) for count in self.kernel.threads], "    ")
        if self._barriers:
            lines += ["  for (int barrier = 0, next = -1; next; barrier = next)", *each_thread, f"      next = {turn};"]
        else:
            lines += [*each_thread, f"      {turn};"]
        return [*lines, *["  free(group);"] * bool(memory), "  return 0;", "}"]
