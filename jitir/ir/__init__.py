"""Types, nodes, and the walks over them."""

from jitir.ir import contexts, dots, functions, lanes, math  # noqa: F401 - They declare jitir's own intrinsics and functions.
