"""Strategies, assertions and a ready-made property, for testing passes."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jitir.testing.assertions import assert_equivalent
from jitir.testing.extensions import extend
from jitir.testing.random_exprs import FEATURES
from jitir.testing.random_kernels import KernelMaker

if TYPE_CHECKING:
    from jitir.testing.strategies import VARIABLES, budgets, expressions, inputs, kernels, masks, types
    from jitir.tools.fuzz.properties import check_pass

__all__ = [
    "FEATURES",
    "VARIABLES",
    "KernelMaker",
    "assert_equivalent",
    "budgets",
    "check_pass",
    "expressions",
    "extend",
    "inputs",
    "kernels",
    "masks",
    "types",
]


def __getattr__(name: str) -> Any:
    """The rest load on first use, so that `jitir fuzz` needs no hypothesis and the strategies need no passes."""
    if name not in __all__:
        raise AttributeError(f"module 'jitir.testing' has no attribute {name!r}")
    module = "jitir.tools.fuzz.properties" if name == "check_pass" else "jitir.testing.strategies"
    return getattr(import_module(module), name)
