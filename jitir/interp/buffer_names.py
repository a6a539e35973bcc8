"""The names by which the checkers know buffers. An event includes them, and printing may have changed them."""

from __future__ import annotations

from collections.abc import Container, Iterator

from jitir.ir.expr import Buffer, Space, buffer_of
from jitir.ir.kernel import Kernel
from jitir.ir.stmt import Alloc, Seq
from jitir.ir.walk import Substituter, statements
from jitir.text.names import name_before_printing


def event_name(name: str, space: Space) -> str:
    """oneDNN's style marks SLM by its name, so printing may add that mark, or a `_` to hide a false one."""
    if space is Space.SLM:
        return f"SLM {name.removesuffix('_slm')}"
    return name[:-1] if name.endswith("slm_") else name


class _Renamer(Substituter):
    def visit_alloc(self, alloc: Alloc) -> Alloc:
        return Alloc(buffer_of(self.mutate(alloc.buffer)), **alloc.origin)


def _renamed(kernel: Kernel, names: dict[Buffer, str]) -> Kernel:
    renamer = _Renamer()
    for old, name in names.items():
        renamer.replace(old, Buffer(name, old.size, old.space, old.elem, old.rank))
    return renamer.mutate(kernel) if names else kernel


def with_distinct_slm(kernel: Kernel) -> Kernel:
    """Numbers the SLM allocs that are in scope together and have one name in events, as `s` and `s_slm` do."""
    return _renamed(kernel, dict(_namesakes(kernel.body, [])))


def _namesakes(body: Seq, in_scope: list[str]) -> Iterator[tuple[Buffer, str]]:
    for stmt in body.stmts:
        if isinstance(stmt, Alloc) and (buffer := stmt.buffer).space is Space.SLM:
            in_scope = [*in_scope, name := event_name(buffer.name, buffer.space)]
            if (count := in_scope.count(name)) > 1:
                yield buffer, f"{buffer.name.removesuffix('_slm')} ({count})"
        for block in stmt.blocks:
            yield from _namesakes(block, in_scope)


def with_matching_names(first: Kernel, second: Kernel) -> tuple[Kernel, Kernel]:
    """An alloc `b_1` becomes `b` if the other kernel has a `b` and no `b_1`."""
    mine, theirs = ([s.buffer for s in statements(kernel) if isinstance(s, Alloc)] for kernel in (first, second))
    return (
        _renamed(first, dict(_earlier_names(mine, {buffer.name for buffer in theirs}))),
        _renamed(second, dict(_earlier_names(theirs, {buffer.name for buffer in mine}))),
    )


def _earlier_names(buffers: list[Buffer], known: Container[str]) -> Iterator[tuple[Buffer, str]]:
    for buffer in buffers:
        name = buffer.name
        while name not in known and name != name_before_printing(name):
            name = name_before_printing(name)
        if name != buffer.name and name in known:
            yield buffer, name
