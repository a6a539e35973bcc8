"""Strategies, assertions and a ready-made property, for testing passes."""

import lazy_loader

# The names load on first use, so that a module which only extends the fuzzer loads no hypothesis.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
