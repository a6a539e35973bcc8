"""The registers and spills of a kernel under a compiler that allocates by liveness, and NVIDIA's occupancy.

Such a compiler reschedules, so the order of the source predicts little. The model takes the best of a few orders,
and adds a share of what the source's order is worse by.
"""

from __future__ import annotations

from collections import Counter
from math import prod
from typing import NamedTuple

import attrs

from jitir.analysis.outline import Outline
from jitir.backends.source import hardware_thread
from jitir.errors import Location
from jitir.fitting.eviction import planned, pressures
from jitir.fitting.graph import WORD, Graph, graphs_of, held_words
from jitir.fitting.orders import Dependences
from jitir.fitting.unpacking import with_vectors_unpacked
from jitir.fitting.vendor import Figures
from jitir.fitting.writing import is_fenced, without_fences
from jitir.ir.kernel import Kernel
from jitir.ir.target import Target

# The most warps and groups that one SM holds, as in libcu++'s arch_traits.
_SM_LIMITS = {"sm_80": (64, 32), "sm_86": (48, 16), "sm_87": (48, 16), "sm_89": (48, 24), "sm_90": (64, 32)}
_SM_LIMITS |= {"sm_100": (64, 32), "sm_103": (64, 32), "sm_110": (48, 24), "sm_120": (48, 24), "sm_121": (48, 24)}
_MISSED = 0.2  # That share. It was chosen to agree with ptxas on the kernels of docs/fit.md.
_ADDRESSES = 4  # Words that a fenced kernel needs for the bases of its arrays.
_WARP, _FILES, _REGISTERS_PER_FILE = 32, 4, 1 << 14


class Spilled(NamedTuple):
    name: str
    bytes: int  # Its store and its loads.
    loc: Location | None


@attrs.frozen
class Estimate:
    """`registers` are the target's own, and are what it takes not to spill. `spills` are static bytes of one thread,
    stores plus loads, under `target.regs`. `spill_instructions` are those that one thread executes."""

    registers: int
    peak: Location | None
    spills: int
    spill_instructions: float
    spilled: list[Spilled]  # The dearest first.


def capacity(kernel: Kernel, lanes: int = 1) -> int:
    """The words that a GPU thread's values may take."""
    target = kernel.target
    return max(target.regs_for(prod(kernel.threads) * lanes) - target.reserved, 1) * target.register_bytes // WORD


def likely_order(graph: Graph) -> list[int]:
    links = Dependences(graph)
    orders = map(links.with_loads, links.first_orders([node.size for node in graph.nodes]))
    return min([graph.operations, *orders], key=lambda order: max(pressures(graph, order)))


def estimate(kernel: Kernel) -> Estimate:
    """The registers and spills to expect from the compiler of the kernel's target, which need not be installed."""
    kernel, lanes, _ = hardware_thread(kernel)
    kernel = with_vectors_unpacked(kernel) if lanes > 1 else kernel
    outline, room, target = Outline(without_fences(kernel)), capacity(kernel), kernel.target
    keeps_order, graphs = is_fenced(kernel), graphs_of(outline)
    in_graphs = {place for graph in graphs for place in graph.places}
    peaks = [(words, at.stmt.loc) for words, at in zip(held_words(outline), outline.places) if at not in in_graphs]
    words, instructions, spilled = 0, 0.0, Counter[tuple[str, Location | None]]()
    for graph in graphs:
        order = graph.operations if keeps_order else likely_order(graph)
        live = pressures(graph, order)
        stmt = graph.nodes[order[live.index(max(live))]].stmt if order else None
        written = max(pressures(graph, graph.operations))
        needed = max(live) + (_ADDRESSES if keeps_order else round(_MISSED * (written - max(live))))
        peaks.append((needed, (stmt or graph.places[0].stmt).loc))
        if needed > room:
            plan = planned(graph, order, room * max(live) // needed)
            words, instructions = words + plan.spill_words, instructions + plan.spill_instructions * graph.runs
            for at, loads in plan.spilled.items():
                node = graph.nodes[at]
                spilled[node.name, node.stmt.loc if node.stmt else None] += node.size * WORD * (1 + loads)
    peak, where = max(peaks, key=lambda each: each[0], default=(0, None))
    excess = max(2 * (peak - room) - words, 0)  # Each word over the cap is stored and loaded.
    return Estimate(
        -(-peak * WORD // target.register_bytes) + target.reserved,
        where,
        (words + excess) * WORD,
        instructions + excess,
        [Spilled(name, size, loc) for (name, loc), size in spilled.most_common()],
    )


def occupancy(target: Target, registers: int, threads: int) -> tuple[int, int] | None:
    """The warps that registers let an SM hold, and the most that it can. None if the target is not NVIDIA's.

    Shared memory may lower it further.
    """
    if target.name not in _SM_LIMITS:
        return None
    most_warps, most_groups = _SM_LIMITS[target.name]
    per_warp, group = -(-max(registers, 1) // 8) * 8 * _WARP, -(-threads // _WARP)
    warps = min(_REGISTERS_PER_FILE // per_warp * _FILES, most_warps)
    return min(warps // group, most_groups) * group, most_warps


def modelled_figures(kernel: Kernel) -> Figures:
    """A stand-in for the vendor's figures."""
    found, nodes = estimate(kernel), [n for g in graphs_of(Outline(without_fences(kernel))) for n in g.nodes if n.stmt]
    loads, instructions = sum(node.is_load for node in nodes), sum(node.cost for node in nodes) + found.spills // WORD
    return Figures(min(found.registers, kernel.target.regs), found.spills // 2, found.spills // 2, loads, instructions)
