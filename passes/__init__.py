"""The rewrites, and the pipeline that runs them."""

from jitir.passes.apply_rules import RuleSet
from jitir.passes.base import Context, Pass, Remark, define_pass
from jitir.passes.branch_on_masks import branch_on_masks
from jitir.passes.budget import Budget, Candidate
from jitir.passes.contract_fma import contract_fma
from jitir.passes.cse import cse, licm
from jitir.passes.dead_accesses import remove_dead_accesses
from jitir.passes.distribute_loops import distribute_loops
from jitir.passes.headers.lowering import lower_headers
from jitir.passes.headers.raising import raise_headers
from jitir.passes.hoist_exprs import SumOrderer, hoist_exprs, order_sums
from jitir.passes.hoist_masks import MaskShaper, hoist_masks, hoist_send_masks, shape_masks
from jitir.passes.if_convert import if_convert
from jitir.passes.legalize import legalize
from jitir.passes.loops import (
    TransformError,
    fuse_loops,
    interchange_loops,
    partition_loops,
    peel_loop,
    pipeline_loop,
    split_loop,
    unroll_loop,
)
from jitir.passes.lower_contracts import lower_contracts
from jitir.passes.lower_sends import lower_sends
from jitir.passes.merge_contexts import merge_contexts
from jitir.passes.narrow import narrow
from jitir.passes.pipeline import optimize
from jitir.passes.place_lets import place_lets
from jitir.passes.plan import optimize_headers, plan, strength_reduce
from jitir.passes.plan_to_fit import plan_to_fit
from jitir.passes.propagate_shapes import propagate_shapes
from jitir.passes.registry import DEFAULT_PIPELINE, PASSES, as_pass, as_pipeline
from jitir.passes.rematerialize import rematerialize
from jitir.passes.rescale_counters import rescale_counters
from jitir.passes.reuse_loads import reuse_loads
from jitir.passes.share_divisions import share_divisions
from jitir.passes.shorten_scopes import shorten_scopes
from jitir.passes.simplify import peephole, simplify
from jitir.passes.unroll import unroll
from jitir.passes.unswitch import unswitch
from jitir.passes.widen_overflow import widen_overflow

__all__ = [
    "DEFAULT_PIPELINE",
    "PASSES",
    "Budget",
    "Candidate",
    "Context",
    "MaskShaper",
    "Pass",
    "Remark",
    "RuleSet",
    "SumOrderer",
    "TransformError",
    "as_pass",
    "as_pipeline",
    "branch_on_masks",
    "contract_fma",
    "cse",
    "define_pass",
    "distribute_loops",
    "fuse_loops",
    "hoist_exprs",
    "hoist_masks",
    "hoist_send_masks",
    "if_convert",
    "interchange_loops",
    "legalize",
    "licm",
    "lower_contracts",
    "lower_headers",
    "lower_sends",
    "merge_contexts",
    "narrow",
    "optimize",
    "optimize_headers",
    "order_sums",
    "partition_loops",
    "peel_loop",
    "peephole",
    "pipeline_loop",
    "place_lets",
    "plan",
    "plan_to_fit",
    "propagate_shapes",
    "raise_headers",
    "rematerialize",
    "remove_dead_accesses",
    "rescale_counters",
    "reuse_loads",
    "shape_masks",
    "share_divisions",
    "shorten_scopes",
    "simplify",
    "split_loop",
    "strength_reduce",
    "unroll",
    "unroll_loop",
    "unswitch",
    "widen_overflow",
]
