"""The names by which the checkers know buffers."""

from __future__ import annotations

from collections.abc import Iterator

from jitir.ir.expr import Buffer, Space, buffer_of
from jitir.ir.kernel import Kernel
from jitir.ir.stmt import Alloc, Seq
from jitir.ir.walk import Substituter


def event_name(name: str, space: Space) -> str:
    """oneDNN's style marks SLM by its name, so printing may add that mark, or a `_` to hide a false one."""
    if space is Space.SLM:
        return f"SLM {name.removesuffix('_slm')}"
    return name[:-1] if name.endswith("slm_") else name


def _namesakes(body: Seq, in_scope: list[str]) -> Iterator[tuple[Buffer, Buffer]]:
    for stmt in body.stmts:
        if isinstance(stmt, Alloc) and (old := stmt.buffer).space is Space.SLM:
            in_scope = [*in_scope, name := event_name(old.name, old.space)]
            if (count := in_scope.count(name)) > 1:
                yield old, Buffer(f"{old.name.removesuffix('_slm')} ({count})", old.size, old.space, old.elem, old.rank)
        for block in stmt.blocks:
            yield from _namesakes(block, in_scope)


class _Renamer(Substituter):
    def visit_alloc(self, alloc: Alloc) -> Alloc:
        return Alloc(buffer_of(self.mutate(alloc.buffer)), **alloc.origin)


def with_distinct_slm(kernel: Kernel) -> Kernel:
    """Numbers the SLM allocs that are in scope together and have one name in events, as `s` and `s_slm` do."""
    renamer, renamed = _Renamer(), list(_namesakes(kernel.body, []))
    for old, new in renamed:
        renamer.replace(old, new)
    return renamer.mutate(kernel) if renamed else kernel
