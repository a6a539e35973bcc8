"""The passes that a report runs, and the options that each takes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from jitir.fitting.search import fit
from jitir.ir.kernel import Kernel
from jitir.passes import Pass, as_pipeline
from jitir.passes.registry import PassLike, listed, require_options

_Passes = str | Iterable[PassLike] | None


def _fitted(kernel: Kernel, context: object) -> Kernel:
    return fit(kernel).kernel


_FIT = Pass("fit", _fitted, keeps_budget=False, keeps_cost=False, equivalence="results")


def pipeline_of(passes: _Passes) -> list[Pass]:
    """As `as_pipeline`, and the name `fit` stands for what `jitir fit` does."""
    return as_pipeline(None if passes is None else [_FIT if item == "fit" else item for item in listed(passes)])


def options_for(passes: _Passes, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the pipeline takes."""
    pipeline = pipeline_of(passes)
    return {key: value for key, value in options.items() if any(each.takes(key) for each in pipeline)}


def known_options(pipelines: Iterable[_Passes], options: dict[str, Any]) -> dict[str, Any]:
    """`options`, if some pipeline takes each. Any other key could be mistaken for a keyword of the report."""
    require_options([each for passes in pipelines for each in pipeline_of(passes)], options)
    return options
