"""A pass that takes new registers to hold zeros."""

from itertools import pairwise

import jitir as j
from jitir.passes import Pass


def _clears(before, stmt):
    is_first = isinstance(before, j.Alloc) and isinstance(stmt, j.Store) and stmt.buffer is before.buffer
    return is_first and stmt.value is j.Imm(0)


class _Dropper(j.Mutator):
    def visit_seq(self, seq):
        return j.Seq(self.mutate(stmt) for before, stmt in pairwise([None, *seq.stmts]) if not _clears(before, stmt))


_NAME = "first-zero-dropped"
FAULTS = {_NAME: (Pass(_NAME, lambda kernel, context: _Dropper().mutate(kernel), keeps_cost=False), "behaviour")}
