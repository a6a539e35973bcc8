"""What jitir's own passes add to the fuzzer: the inputs that suit them, and the values of their options."""

from __future__ import annotations

from jitir.testing.extensions import extend
from jitir.testing.random_kernels import KernelMaker

_GROWTH = {"growth": ("1", "1.5", "8")}
_SPLIT = {"split": ("on", "off")}

extend("plan", options=_GROWTH)
extend("unroll", options=_GROWTH)
extend("hoist-masks", options=_SPLIT)
extend("hoist-send-masks", statements=[KernelMaker.masked_group], options=_SPLIT | {"label": ("compute_loop",)})
extend("unswitch", statements=[KernelMaker.guarded_loop] * 3)
extend("lower-sends", statements=[KernelMaker.own_send])
