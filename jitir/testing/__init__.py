"""Hypothesis strategies for valid kernels, for testing passes."""

from jitir.testing.strategies import kernels

__all__ = ["kernels"]
