"""Assertions for tests of passes."""

from __future__ import annotations

from collections.abc import Iterable

from jitir.interp.check import SAMPLES, check
from jitir.interp.samples import Sample
from jitir.ir.kernel import Kernel
from jitir.prover.proof import prove


def assert_equivalent(
    before: Kernel,
    after: Kernel,
    *,
    inputs: Iterable[Sample] | None = None,
    seed: int = 0,
    count: int = SAMPLES,
    proof: bool = False,
) -> None:
    """Fail unless the events agree on sampled or given inputs, or with `proof` on all.

    It also fails if nothing could be compared, because the first kernel has an error on each of those inputs.
    """
    __tracebackhide__ = True
    outcome = prove(before, after) if proof else check(before, after, seed=seed, count=count, inputs=inputs)
    if not outcome:
        raise AssertionError(f"{outcome}\n\n// The first kernel\n{before}\n// The second kernel\n{after}")
