"""What jitir's own passes add to the fuzzer: the inputs that suit them, and the values of their options."""

from __future__ import annotations

from jitir.generate.extensions import extend
from jitir.generate.random_edges import guarded_send, masked_run, padded_row, wrapping_gathers
from jitir.generate.random_kernels import KernelMaker
from jitir.generate.random_loops import loop_nest, masked_stream, twin_loops
from jitir.generate.random_modules import parallel_nest, shaped_launches
from jitir.generate.random_products import contraction, microkernel_nest
from jitir.generate.rule_kernels import rule_kernel
from jitir.interp.check import check
from jitir.ir.kernel import Kernel, Module
from jitir.ir.stmt import Store
from jitir.rules.library import RULES

_GROWTH = {"growth": ("1", "1.5", "8")}
_SPLIT = {"split": ("on", "off")}
_TILES = {"tiles": ("*:1", "*:2", "*:3", "*:4", "*:100"), "max_grid": ("1", "2,1,2", "3,2")}


def _other_outputs(before: Module, after: Module, seed: int) -> str | None:
    pairs = [(before, after)] if before.host else zip(before.kernels, after.kernels)
    outcomes = (check(old, new, seed=seed, count=5, max_steps=20_000) for old, new in pairs)
    return next((outcome.difference for outcome in outcomes if outcome.difference), None)


def _often_a_rule(maker: KernelMaker) -> Kernel:
    return rule_kernel(RULES, maker) if maker.chance(2) else maker.kernel()


extend("simplify", programs=[_often_a_rule])
extend("peephole", programs=[_often_a_rule])
_TILE = [KernelMaker.run_of_sends, masked_run, guarded_send, padded_row, wrapping_gathers]
extend("plan", statements=_TILE, options=_GROWTH)
extend("plan-to-fit", statements=_TILE, options=_GROWTH)
extend("optimize-headers", statements=[KernelMaker.run_of_sends])
extend("share-divisions", statements=[KernelMaker.quotient_and_remainder] * 3)
extend("contract-fma", statements=[lambda maker: [Store(maker.out, 0, maker.real(0) * maker.real(0) + maker.real(0))]])
extend("unroll", options=_GROWTH)
extend("branch-on-masks", statements=[masked_run] * 2, options=_GROWTH)
extend("if-convert", statements=[guarded_send] * 3)
extend("hoist-masks", statements=[padded_row], options=_SPLIT)
extend("hoist-send-masks", statements=[KernelMaker.masked_group], options=_SPLIT | {"label": ("compute_loop",)})
extend("unswitch", statements=[KernelMaker.guarded_loop] * 3)
extend("lower-sends", statements=[KernelMaker.own_send])
extend("merge-contexts", statements=[microkernel_nest] * 4)
extend("lower-contracts", statements=[contraction] * 3)
extend("distribute-loops", programs=[parallel_nest], compare=_other_outputs, options=_TILES, required=["tiles"])
extend("propagate-shapes", programs=[shaped_launches], compare=_other_outputs)
extend("rescale-counters", statements=[KernelMaker.scaled_loop])
extend("lower-headers", statements=[KernelMaker.computed_header])
extend("narrow", statements=[KernelMaker.wide_sum] * 2)
extend("remove-dead-accesses", statements=[KernelMaker.repeated_accesses])
extend("reuse-loads", statements=[KernelMaker.repeated_accesses] * 2)
extend("interchange-loops", statements=[loop_nest] * 3)
extend("fuse-loops", statements=[twin_loops] * 3)
extend("split-loop", options={"tile": ("1", "3", "16")})
extend("peel-loop", options={"first": ("0", "2"), "last": ("1", "3")})
extend("unroll-loop", options={"factor": ("3", "8")})
extend("pipeline-loop", statements=[masked_stream] * 3, options={"stages": ("1", "3"), "prefetch": ("1", "2")})
extend("partition-loops", statements=[masked_stream] * 3, options=_GROWTH)
