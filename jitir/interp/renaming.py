"""Gives allocs back the names that printing changed, since an event includes the names of its buffers."""

from __future__ import annotations

from collections.abc import Container

import attrs

from jitir.ir.expr import Buffer
from jitir.ir.kernel import Kernel
from jitir.ir.stmt import Alloc
from jitir.ir.walk import Substituter, statements
from jitir.text.names import name_before_printing


class _Restorer(Substituter):
    def __init__(self, known: Container[str]) -> None:
        super().__init__()
        self._known = known

    def visit_alloc(self, alloc: Alloc) -> Alloc:
        old, name = alloc.buffer, alloc.buffer.name
        while name not in self._known and name != name_before_printing(name):
            name = name_before_printing(name)
        if name == old.name or name not in self._known:
            return alloc
        new = Buffer(name, old.size, old.space, old.elem, old.rank)
        self.replace(old, new)
        return attrs.evolve(alloc, buffer=new)


def with_matching_names(first: Kernel, second: Kernel) -> tuple[Kernel, Kernel]:
    """An alloc `b_1` becomes `b` if the other kernel has a `b` and no `b_1`."""
    names = [{s.buffer.name for s in statements(kernel) if isinstance(s, Alloc)} for kernel in (first, second)]
    return _Restorer(names[1]).mutate(first), _Restorer(names[0]).mutate(second)
