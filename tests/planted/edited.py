"""jitir's own passes, each run with a copy of one function in which a few words are changed."""

import inspect
import pkgutil
import textwrap
from contextlib import contextmanager
from functools import cache
from unittest import mock

import attrs

from jitir.passes import PASSES

RANGES, CANONICAL = "analysis.ranges", "algebra.canonical:Algebra"
CONDITIONS, PLANNER = "algebra.conditions:Conditions", "passes.planner"


@cache
def edited_copy(function, right, wrong):
    source = textwrap.dedent(inspect.getsource(function))
    assert right in source, f"{function.__qualname__} no longer says {right!r}; plant this fault in what it says now"
    source = source.replace(right, wrong, 1).replace("super()", f"super({function.__qualname__.split('.')[0]}, self)")
    made = {}
    exec("from __future__ import annotations\n" + source, function.__globals__, made)
    return made[function.__name__]


@contextmanager
def in_force(name):
    _, path, right, wrong, *_ = EDITS[name]
    module, _, qualified = path.partition(":")
    class_name, _, function_name = qualified.rpartition(".")
    owner = pkgutil.resolve_name(f"jitir.{module}:{class_name}")
    function = getattr(owner, function_name)
    copy = edited_copy(function, right, wrong)
    dispatch = getattr(owner, "_methods", {})  # A mutator has its methods in a table too.
    entries = {node: copy for node, method in dispatch.items() if method is function}
    with mock.patch.object(owner, function_name, copy), mock.patch.dict(dispatch, entries):
        yield


def planted(name, pass_name, path, right, wrong, kind="behaviour"):
    sound = PASSES[pass_name]
    return attrs.evolve(sound, name=name, rewrite=in_force(name)(sound.rewrite)), kind


# The pass, the function, its words, the wrong words, and the kind of finding if it is not behaviour.
EDITS = {
    "max-takes-first-bound": ("simplify", f"{RANGES}:unwrapped", "pick(a.hi, b.hi)", "max(a.hi, b.lo)"),
    "range-survives-cast": ("simplify", f"{RANGES}:Ranges._cast", "self.as_type(operand, to)", "self.of(operand)"),
    "counter-range-short": ("simplify", f"{RANGES}:Ranges._defined", "bound.hi - 1", "bound.hi - 2"),
    "widening-is-no-barrier": ("peephole", f"{CANONICAL}.converted", "to.bits > expr.type.bits", "False"),
    "division-ignores-wrap": (
        "simplify",
        f"{CANONICAL}._arithmetic",
        "self.exact_as(node.a, type_), divisor",
        "self.lift(node.a), divisor",
    ),
    "division-truncates": ("simplify", f"{CANONICAL}.divided", "value.const // divisor", "int(value.const / divisor)"),
    "ramp-remainder-dropped": ("simplify", f"{CANONICAL}.divided", "() if gcd(*poly.ramp) % divisor else ", ""),
    "quotient-bound-short": ("simplify", f"{CONDITIONS}.within", "(hi + 1) * divisor - 1", "hi * divisor"),
    "not-is-off-by-one": ("simplify", f"{CONDITIONS}.negated", "hi + 1", "hi"),
    "unsigned-check-short": ("simplify", f"{CONDITIONS}._test", "hi - lo + 1", "hi - lo"),
    "guard-outlives-branch": (
        "simplify",
        f"{PLANNER}.lift:Lifted._compound",
        "conditions.negated(value) if",
        "value if",
    ),
    "load-shared-across-store": ("cse", "passes.cse:_Inliner.visit_let", "let.value.summary & LOADS or ", ""),
    "subtraction-commutes": ("cse", "passes.cse:_Inliner.visit_binary", "new.op not in _COMMUTES or ", ""),
    "division-leaves-guard": (
        "hoist-exprs",
        f"{PLANNER}.binder:Binder._cheapest_block",
        "self.outline.ranges.may_fail(node)",
        "False",
    ),
    "masked-reset-followed": ("plan", f"{PLANNER}.cells:Cells.store", "stmt.mask is not None or ", ""),
    "branches-not-merged": ("plan", f"{PLANNER}.cells:Cells.restore", "if all(", "if any("),
    "unroll-ignores-step": ("unroll", f"{PLANNER}.unrolling:_repeated", "counter + k * step", "counter + k"),
    "unroll-drops-remainder": (
        "unroll",
        f"{PLANNER}.unrolling:_repeated",
        "range(looped, trips)",
        "range(0 if looped else trips)",
    ),
    "loaded-guard-unswitched": (
        "unswitch",
        "passes.unswitch:_Unswitcher.visit_for",
        "guard.cond.summary & LOADS or ",
        "",
    ),
    "poison-pushes-inwards": ("plan", f"{PLANNER}.masks:MaskShaper._poisoned", "if hi is None", "if hi is not None"),
    "dearer-result-kept": (
        "hoist-exprs",
        "passes.base:Context.keep_if_better",
        "result.overhead < before.overhead or",
        "True or",
        "cost",
    ),
    "empty-range-unhandled": ("simplify", f"{CONDITIONS}.within", "wanted is None or wanted ==", "wanted ==", "crash"),
}
FAULTS = {name: planted(name, *edit) for name, edit in EDITS.items()}
