"""Register-pressure experiments: what `jitir pressure`, `explain` and `sweep` print, as Python objects."""

from jitir.tools.report.budgets import Sweep, SweepInterrupted, SweepRow, sweep
from jitir.tools.report.decisions import Explanation, explain
from jitir.tools.report.page import to_html
from jitir.tools.report.peak import Pressure, StagePressure, pressure, pressure_by_stage
from jitir.tools.report.plot import plot

__all__ = [
    "Explanation",
    "Pressure",
    "StagePressure",
    "Sweep",
    "SweepInterrupted",
    "SweepRow",
    "explain",
    "plot",
    "pressure",
    "pressure_by_stage",
    "sweep",
    "to_html",
]
