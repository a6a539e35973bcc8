"""pymbolic. It has expressions only, so there is no loop to move them out of."""

from __future__ import annotations

from typing import Any

from pymbolic import evaluate, var
from pymbolic.cse import tag_common_subexpressions
from pymbolic.mapper import IdentityMapper
from pymbolic.mapper.substitutor import SubstitutionMapper, make_subst_func

from jitir.tools.bench.programs import INPUTS, REPLACED, REPLACEMENT, Program


def build(program: Program) -> list[Any]:
    return program.built([var(f"x{number}") for number in range(1 + INPUTS)])


class _DropRemainders(IdentityMapper):  # type: ignore[misc]
    def map_remainder(self, expr: Any) -> Any:
        return expr.numerator


def rewrite(roots: list[Any]) -> list[Any]:
    return list(map(_DropRemainders(), roots))


def substitute(roots: list[Any]) -> list[Any]:
    # Its cached mapper is the slower one on these trees.
    return list(map(SubstitutionMapper(make_subst_func({f"x{REPLACED}": var(f"x{REPLACEMENT}")})), roots))


cse = tag_common_subexpressions


def values(roots: list[Any], variables: list[int]) -> list[int]:
    names = {f"x{number}": value for number, value in enumerate(variables)}
    return [evaluate(root, names) for root in roots]
