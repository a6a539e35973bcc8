"""Random address arithmetic, in a form from which every framework builds the same program.

A program is one loop that passes the values of some expression trees to an opaque call.
"""

from __future__ import annotations

import operator
import random
from collections.abc import Callable, Sequence
from typing import Any

import attrs

INPUTS = 16  # Value 0 is the loop's counter, and the next are the inputs. Each is from 0 to LARGEST.
LARGEST = 1000
REPLACED, REPLACEMENT = 1, 2  # The variables of the substitution job.

_CONSTANTS = 64
_TREE_SIZES = range(4, 28)
_REPEATS = 0.15  # The share of subtrees that repeat an earlier one.
_COUNTER_SHARE = 0.15
_FIRST_RESULT = 1 + INPUTS + _CONSTANTS

Operation = tuple[Callable[[Any, Any], Any], int, int]
_Tree = Any  # The number of a variable or constant, or (operator, tree, tree).


@attrs.frozen
class Program:
    """Values are numbered: the variables, the constants, then the result of each operation. A result is used once."""

    constants: list[int]
    operations: list[Operation]
    roots: list[int]

    def built(self, variables: Sequence[Any]) -> list[Any]:
        """The roots, through the operators of whatever the variables are."""
        values = [*variables, *self.constants]
        for apply, a, b in self.operations:
            values.append(apply(values[a], values[b]))
        return [values[root] for root in self.roots]


def random_program(nodes: int, seed: int | str) -> Program:
    """It has at least so many operators."""
    rng = random.Random(seed)
    constants = [0, 1, *(rng.randint(2, 64) << rng.randrange(8) for _ in range(_CONSTANTS - 2))]
    earlier: dict[int, list[_Tree]] = {}
    operations: list[Operation] = []

    def tree(size: int) -> _Tree:
        if not size:
            return 0 if rng.random() < _COUNTER_SHARE else rng.randint(1, INPUTS)
        if size in earlier and rng.random() < _REPEATS:
            return rng.choice(earlier[size])
        kind, constant, left = rng.random(), 1 + INPUTS + rng.randrange(_CONSTANTS), rng.randrange(size)
        if kind < 0.55:
            made = operator.add if kind < 0.45 else operator.sub, tree(left), tree(size - 1 - left)
        elif kind < 0.95:
            made = operator.mul if kind < 0.85 else operator.add, tree(size - 1), constant
        else:
            made = operator.mul, tree(size - 1), tree(0)
        earlier.setdefault(size, []).append(made)
        return made

    def numbered(node: _Tree) -> int:
        if isinstance(node, int):
            return node
        operations.append((node[0], numbered(node[1]), numbered(node[2])))
        return _FIRST_RESULT + len(operations) - 1

    roots = []
    while len(operations) < nodes:
        roots.append(numbered(tree(rng.choice(_TREE_SIZES))))
    return Program(constants, operations, roots)
