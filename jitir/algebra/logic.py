"""Simplifies and, or and not over numbered atoms, with sympy."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from jitir.algebra.loading import load_sympy

# An atom's number, or ("not", f), ("and", f, ...) or ("or", f, ...). An empty "and" is true, an empty "or" false.
Formula = Any

MAX_ATOMS = 5  # sympy takes about 1 ms at this size, and hundreds at 8.


def leaves(formula: Formula) -> int:
    return sum(map(leaves, formula[1:])) if isinstance(formula, tuple) else 1


@lru_cache(maxsize=4096)
def simplified(formula: Formula) -> Formula:
    """An equal formula, which is the same one unless another has fewer leaves."""
    load_sympy()
    from sympy import And, Not, Or, Symbol, false, simplify_logic, true

    def to_sympy(part: Formula) -> Any:
        if not isinstance(part, tuple):
            return Symbol(str(part))
        return {"and": And, "or": Or, "not": Not}[part[0]](*map(to_sympy, part[1:]))

    def from_sympy(node: Any) -> Formula:
        if node is true or node is false:
            return ("and",) if node is true else ("or",)
        if isinstance(node, Symbol):
            return int(node.name)
        return type(node).__name__.lower(), *sorted(map(from_sympy, node.args), key=repr)

    source = to_sympy(formula)
    return min((formula, *(from_sympy(simplify_logic(source, form)) for form in ("cnf", "dnf"))), key=leaves)
