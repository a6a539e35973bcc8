"""Finds passes by name: jitir's own, and a user's `module:function`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from jitir.analysis.scoped import ScopedMutator
from jitir.errors import UsageError
from jitir.ir.visitor import Mutator
from jitir.passes.apply_rules import RuleSet, as_rules
from jitir.passes.base import Pass
from jitir.passes.branch_on_masks import branch_on_masks
from jitir.passes.contract_fma import contract_fma
from jitir.passes.cse import cse, licm
from jitir.passes.dead_accesses import remove_dead_accesses
from jitir.passes.distribute_loops import distribute_loops
from jitir.passes.headers.lowering import lower_headers
from jitir.passes.headers.raising import raise_headers
from jitir.passes.hoist_exprs import hoist_exprs, order_sums
from jitir.passes.hoist_masks import hoist_masks, hoist_send_masks, shape_masks
from jitir.passes.if_convert import if_convert
from jitir.passes.legalize import legalize
from jitir.passes.loops import PASSES as LOOP_PASSES
from jitir.passes.lower_contracts import lower_contracts
from jitir.passes.lower_sends import lower_sends
from jitir.passes.merge_contexts import merge_contexts
from jitir.passes.narrow import narrow
from jitir.passes.plan import optimize_headers, plan, strength_reduce
from jitir.passes.plan_to_fit import plan_to_fit
from jitir.passes.propagate_shapes import propagate_shapes
from jitir.passes.rematerialize import rematerialize
from jitir.passes.rescale_counters import rescale_counters
from jitir.passes.reuse_loads import reuse_loads
from jitir.passes.share_divisions import share_divisions
from jitir.passes.shorten_scopes import shorten_scopes
from jitir.passes.simplify import peephole, simplify
from jitir.passes.unroll import unroll
from jitir.passes.unswitch import unswitch
from jitir.passes.widen_overflow import widen_overflow
from jitir.plugins import user_code
from jitir.rules.rule import Rule

PassLike = Pass | str | Callable[..., Any]

PASSES: dict[str, Pass] = {
    each.name: each
    for each in (
        plan_to_fit,
        plan,
        hoist_exprs,
        hoist_send_masks,
        hoist_masks,
        simplify,
        peephole,
        cse,
        licm,
        rematerialize,
        shorten_scopes,
        strength_reduce,
        optimize_headers,
        unroll,
        unswitch,
        branch_on_masks,
        *LOOP_PASSES,
        narrow,
        remove_dead_accesses,
        reuse_loads,
        order_sums,
        raise_headers,
        if_convert,
        shape_masks,
        lower_headers,
        rescale_counters,
        share_divisions,
        contract_fma,
        widen_overflow,
        lower_sends,
        legalize,
        merge_contexts,
        distribute_loops,
        propagate_shapes,
        lower_contracts,
    )
}
DEFAULT_PIPELINE = (plan_to_fit,)


def as_pass(given: PassLike) -> Pass:
    """A `Pass`, a name, a rule or a list of rules, a `Mutator` class, or a function of a kernel and optionally a
    context. The last two promise only to keep behaviour."""
    if isinstance(given, Pass):
        return given
    if isinstance(given, str) and given in PASSES:
        return PASSES[given]
    found = _imported(given) if isinstance(given, str) else given
    if isinstance(found, Pass):
        return found
    name = given if isinstance(given, str) else getattr(given, "__name__", repr(given))
    if isinstance(found, Rule | list | tuple):
        return RuleSet(name, as_rules(found))
    if not callable(found):
        raise UsageError(f"{name} is not a pass")
    is_mutator, is_scoped = (isinstance(found, type) and issubclass(found, base) for base in (Mutator, ScopedMutator))
    parameters = list(inspect.signature(found).parameters.values())[1:2]
    takes_context = any(p.name == "context" or p.default is p.empty for p in parameters)

    def rewrite(kernel: Any, context: Any) -> Any:
        if is_mutator:
            return found(kernel).run() if is_scoped else found().mutate(kernel)
        return found(kernel, context) if takes_context else found(kernel)

    rewrite.__doc__ = found.__doc__
    return Pass(name, rewrite, keeps_budget=False, keeps_cost=False)


def _imported(name: str) -> Any:
    if ":" not in name:
        raise UsageError(f"unknown pass {name!r}; the choices are {', '.join(PASSES)}, or module:function")
    return user_code(name, f"cannot load the pass {name}")


def listed(given: str | Iterable[PassLike]) -> list[PassLike]:
    """The items of a pipeline, which a string parts with commas."""
    return [name.strip() for name in given.split(",")] if isinstance(given, str) else list(given)


def require_options(pipeline: Sequence[Pass], names: Iterable[str]) -> None:
    if unknown := sorted(name for name in names if not any(each.takes(name) for each in pipeline)):
        raise UsageError(f"none of these passes has an option {unknown[0]}")


def as_pipeline(given: str | Iterable[PassLike] | None) -> list[Pass]:
    """None is the default pipeline. A string lists names with commas, among which `default` and `none` count."""
    if given is None:
        return list(DEFAULT_PIPELINE)
    pipeline: list[Pass] = []
    for item in listed(given):
        pipeline += DEFAULT_PIPELINE if item == "default" else () if item == "none" else [as_pass(item)]
    return pipeline
