"""Loop transformations: those that a user directs, which refuse what dependences forbid, and partitioning."""

from jitir.passes.loops.partitioning import partition_loops
from jitir.passes.loops.pipelining import pipeline_loop
from jitir.passes.loops.reorder import fuse_loops, interchange_loops
from jitir.passes.loops.request import TransformError
from jitir.passes.loops.reshape import peel_loop, split_loop, unroll_loop

PASSES = (interchange_loops, split_loop, fuse_loops, peel_loop, unroll_loop, pipeline_loop, partition_loops)

__all__ = [
    "PASSES",
    "TransformError",
    "fuse_loops",
    "interchange_loops",
    "partition_loops",
    "peel_loop",
    "pipeline_loop",
    "split_loop",
    "unroll_loop",
]
