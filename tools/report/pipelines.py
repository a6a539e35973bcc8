"""Matches the options of a report to the passes that take them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from jitir.errors import UsageError
from jitir.passes import as_pipeline
from jitir.passes.registry import PassLike

_Passes = str | Iterable[PassLike] | None


def options_for(passes: _Passes, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the pipeline takes."""
    taken = {option for each in as_pipeline(passes) for option in each.options}
    return {key: value for key, value in options.items() if key in taken}


def known_options(pipelines: Iterable[_Passes], options: dict[str, Any]) -> dict[str, Any]:
    """`options`, if some pipeline takes each. Any other key could be mistaken for a keyword of the report."""
    taken = {key for passes in pipelines for key in options_for(passes, options)}
    if unknown := sorted(options.keys() - taken):
        raise UsageError(f"none of these passes has an option {unknown[0]}")
    return options
