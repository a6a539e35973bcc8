"""How a user's intrinsics, and passes with needs of their own, join the strategies and the fuzzer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs

from jitir.generate.random_kernels import KernelMaker, StatementMaker
from jitir.ir.kernel import Kernel, Module

ProgramMaker = Callable[[KernelMaker], Kernel | Module]
Compare = Callable[[Any, Any, int], str | None]


@attrs.define
class Extension:
    statements: list[StatementMaker] = attrs.Factory(list)
    programs: list[ProgramMaker] = attrs.Factory(list)
    compare: Compare | None = None
    options: dict[str, Sequence[str]] = attrs.Factory(dict)
    required: set[str] = attrs.Factory(set)


_EXTENSIONS: dict[str | None, list[Extension]] = {}


def extend(
    for_pass: Any = None,
    *,
    statements: Iterable[StatementMaker] = (),
    programs: Iterable[ProgramMaker] = (),
    compare: Compare | None = None,
    options: Mapping[str, Sequence[str]] | None = None,
    required: Iterable[str] = (),
) -> None:
    """Add to what is generated and checked for one pass, given as itself or by name, or else for all.

    Each of `statements` takes a `KernelMaker` and returns statements, and each of `programs` takes one and
    returns a whole kernel or module. `compare(before, after, seed)` returns a difference as text, or None,
    and stands in for the comparison of events. `options` lists values to try for each option, as text.
    Half of the cases leave an option out, unless it is `required`.
    """
    name = getattr(for_pass, "name", None) or getattr(for_pass, "__name__", for_pass)
    added = Extension(list(statements), list(programs), compare, dict(options or {}), set(required))
    _EXTENSIONS.setdefault(name, []).append(added)


def extension_for(*pass_names: str) -> Extension:
    """What was added for all passes, and for these. A function that is named `module:f` was added as `f`."""
    names = [None, *(name for given in pass_names for name in (given.rpartition(":")[2], given))]
    merged = Extension()
    for found in (each for name in dict.fromkeys(names) for each in _EXTENSIONS.get(name, ())):
        merged.statements += found.statements
        merged.programs += found.programs
        merged.compare = found.compare or merged.compare
        merged.options |= found.options
        merged.required |= found.required
    return merged
