"""What a user needs to add to the random kernels."""

from jitir.generate.extensions import extend
from jitir.generate.random_exprs import FEATURES
from jitir.generate.random_kernels import KernelMaker

__all__ = ["FEATURES", "KernelMaker", "extend"]
