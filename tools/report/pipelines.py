"""The passes that a report runs, and the options that each takes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from jitir.errors import UsageError
from jitir.fitting.search import fit
from jitir.ir.kernel import Kernel
from jitir.passes import Pass, as_pipeline
from jitir.passes.registry import PassLike

_Passes = str | Iterable[PassLike] | None


def _fitted(kernel: Kernel, context: object) -> Kernel:
    return fit(kernel).kernel


_FIT = Pass("fit", _fitted, keeps_budget=False, keeps_cost=False, equivalence="results")


def pipeline_of(passes: _Passes) -> list[Pass]:
    """As `as_pipeline`, and the name `fit` stands for what `jitir fit` does."""
    items = [name.strip() for name in passes.split(",")] if isinstance(passes, str) else passes
    return as_pipeline(items and [_FIT if item == "fit" else item for item in items])


def options_for(passes: _Passes, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the pipeline takes."""
    taken = {option for each in pipeline_of(passes) for option in each.options}
    return {key: value for key, value in options.items() if key in taken}


def known_options(pipelines: Iterable[_Passes], options: dict[str, Any]) -> dict[str, Any]:
    """`options`, if some pipeline takes each. Any other key could be mistaken for a keyword of the report."""
    taken = {key for passes in pipelines for key in options_for(passes, options)}
    if unknown := sorted(options.keys() - taken):
        raise UsageError(f"none of these passes has an option {unknown[0]}")
    return options
