"""The fuzzer as one call in a test."""

from __future__ import annotations

import warnings
from collections.abc import Iterable

from jitir.generate.random_exprs import FEATURES
from jitir.passes.registry import PassLike
from jitir.tools.fuzz.campaign import SIZE, Campaign
from jitir.tools.fuzz.cases import case_text, steps_of
from jitir.tools.fuzz.judge import Tally
from jitir.tools.fuzz.reducer import shrunk


def check_pass(
    *passes: PassLike, cases: int = 300, seed: int = 0, size: int = SIZE, features: Iterable[str] = FEATURES
) -> None:
    """Fail, with a shrunk kernel, if a pass breaks what it declares. Several passes run in random orders.

    It also fails if a pass changes no kernel at all, since nothing was tested then, and it warns of each rule and
    branch that never ran.
    """
    __tracebackhide__ = True
    if not passes:
        raise TypeError("check_pass needs a pass")
    campaign, tally = Campaign(steps_of(passes), seed, size, features), Tally()
    for number, finding in campaign.findings(range(cases), tally):
        case, finding = shrunk(campaign.case(number), finding, campaign.judge)
        raise AssertionError(f"{finding}\n\n{case_text(case, [])}")
    for step in campaign.steps:
        if not tally.changed[step.spelling]:
            raise AssertionError(
                f"{step.spelling} changed none of {tally.given[step.spelling]} kernels, so nothing was tested; "
                "give it kernels that it acts on with jitir.testing.extend"
            )
        if untested := tally.untested(step):
            warnings.warn("\n  ".join([f"parts of {step.spelling} were not tested", *untested]), stacklevel=2)
