"""The rewrites, and the pipeline that runs them."""

from jitir.passes.base import Context, Pass, Remark, define_pass
from jitir.passes.cse import cse, licm, rematerialize
from jitir.passes.distribute_loops import distribute_loops
from jitir.passes.hoist_exprs import hoist_exprs
from jitir.passes.hoist_masks import hoist_masks, hoist_send_masks
from jitir.passes.legalize import legalize
from jitir.passes.lower_contracts import lower_contracts
from jitir.passes.lower_sends import lower_sends
from jitir.passes.merge_contexts import merge_contexts
from jitir.passes.optimize_headers import optimize_headers
from jitir.passes.pipeline import optimize
from jitir.passes.plan import plan
from jitir.passes.propagate_shapes import propagate_shapes
from jitir.passes.registry import DEFAULT_PIPELINE, PASSES, as_pass, as_pipeline
from jitir.passes.simplify import peephole, simplify
from jitir.passes.strength_reduce import strength_reduce
from jitir.passes.unroll import unroll
from jitir.passes.unswitch import unswitch
from jitir.passes.widen_overflow import widen_overflow

__all__ = [
    "DEFAULT_PIPELINE",
    "PASSES",
    "Context",
    "Pass",
    "Remark",
    "as_pass",
    "as_pipeline",
    "cse",
    "define_pass",
    "distribute_loops",
    "hoist_exprs",
    "hoist_masks",
    "hoist_send_masks",
    "legalize",
    "licm",
    "lower_contracts",
    "lower_sends",
    "merge_contexts",
    "optimize",
    "optimize_headers",
    "peephole",
    "plan",
    "propagate_shapes",
    "rematerialize",
    "simplify",
    "strength_reduce",
    "unroll",
    "unswitch",
    "widen_overflow",
]
