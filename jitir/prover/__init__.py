"""Proofs that two kernels have the same events. z3 loads with the first proof."""

from jitir.prover.proof import Proof, Verdict, prove

__all__ = ["Proof", "Verdict", "prove"]
