"""Proves a rule for all values of its wildcards, constants included, or finds some that the interpreter confirms.

A rule that cannot wrap is proved once, over the integers, which covers every width. Any other is proved type by
type. A rule may remove an error, such as a division by zero, but must not add one.
"""

from __future__ import annotations

import itertools
import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import attrs
import numpy as np
import z3

from jitir.errors import RunError
from jitir.interp.operators import constant, operation
from jitir.ir.expr import FALSE, TRUE, Apply, Cast, Expr, Imm, Var
from jitir.ir.ops import BITWISE, DIVISIONS, SHIFTS, Op
from jitir.ir.order import postorder
from jitir.ir.types import Type, bool_, s32
from jitir.ir.walk import substitute
from jitir.prover.formulas import Bits, Formula, Integers, Unsupported
from jitir.prover.proof import Verdict
from jitir.rules.deciding import holds_for
from jitir.rules.rule import MAX, MIN, Instance, Rule, conjuncts, is_pow2, is_wildcard, no_wrap, wildcards_in

SECONDS = 30.0
_FIRST_TRY = 0.2  # Seconds. Each formula gets twice as long in the next round.
_SAMPLES = 150
_REALS = (1.0, 0.0, -0.0, 3.0, 0.1, -7.0, 1000.0, 1 / 3, math.inf, math.nan)

_Values = dict[Var, Imm]
_Case = tuple[Instance, _Values]  # With those wildcards replaced by those values.


@attrs.frozen
class RuleProof:
    """The verdict for each type. It is true only if all are proved."""

    verdicts: dict[str, Verdict]
    counterexample: str = ""

    def __bool__(self) -> bool:
        return all(verdict is Verdict.PROVED for verdict in self.verdicts.values())

    def __str__(self) -> str:
        groups = {verdict: [label for label, its in self.verdicts.items() if its is verdict] for verdict in Verdict}
        parts = [f"{verdict.value} for {', '.join(labels)}" for verdict, labels in groups.items() if labels]
        return "; ".join(parts) + f"\n{self.counterexample}" * bool(self.counterexample)


def prove_rule(rule: Rule, seconds: float = SECONDS) -> RuleProof:
    """It takes at most about so many seconds for each type."""
    deadline, unbounded = time.monotonic() + seconds, [partial(Integers, wraps=False)]
    cases = _by_masks(Instance(rule, (), rule.pattern, rule.result, rule.when), {})
    if _cannot_wrap(rule) and all(_solved(case, unbounded, deadline)[0] for case, _ in cases):
        return RuleProof({instance.label: Verdict.PROVED for instance in rule.instances})
    outcomes = {instance.label: _prove_instance(instance, seconds) for instance in rule.instances}
    counterexample = next((text for _, text in outcomes.values() if text), "")
    return RuleProof({label: verdict for label, (verdict, _) in outcomes.items()}, counterexample)


def _cannot_wrap(rule: Rule) -> bool:
    """Then the pattern and the result have the low bits of their true values, in any type."""
    for node in postorder([rule.pattern, rule.result, rule.when]):
        has_width = isinstance(node, Cast) or (node.type.is_int and getattr(node, "op", None) in BITWISE | SHIFTS)
        if has_width or node in (MIN, MAX) or node.type not in (s32, bool_):
            return False
    is_stated = no_wrap in conjuncts(rule.when)
    return all(map(is_wildcard, wildcards_in(rule.pattern))) and (is_stated or not rule.may_wrap)


def _prove_instance(instance: Instance, seconds: float) -> tuple[Verdict, str]:
    deadline, verdict = time.monotonic() + seconds, Verdict.PROVED
    if text := next(filter(None, (_confirmed(instance, values) for values in _samples(instance))), ""):
        return Verdict.REFUTED, text
    for case, fixed in (each for power in _by_powers(instance) for each in _by_masks(*power)):
        is_proved, values = _solved(case, [Bits, partial(Integers, wraps=True)], deadline)
        if values is not None and (text := _confirmed(instance, values | fixed)):
            return Verdict.REFUTED, text
        verdict = verdict if is_proved else Verdict.UNKNOWN
    return verdict, ""


def _solved(case: Instance, kinds: Sequence[Callable[[Expr], Formula]], deadline: float) -> tuple[bool, _Values | None]:
    """Whether it is proved, or else perhaps values that refute it. The kinds of formula take turns."""
    formulas: dict[int, Formula | None] = {}
    for round_, (at, kind) in ((round_, each) for round_ in itertools.count() for each in enumerate(kinds)):
        if (left := deadline - time.monotonic()) <= 0 or (round_ and not any(formulas.values())):
            break
        formulas[at] = formula = formulas[at] if round_ else _where_wrong(case, kind)
        if formula is None:
            continue
        solver = z3.SimpleSolver() if isinstance(formula, Integers) else z3.Solver()
        solver.set(timeout=int(min(_FIRST_TRY * 2**round_, left) * 1000) + 1, random_seed=round_)
        solver.add([z3.simplify(fact, som=isinstance(formula, Integers)) for fact in formula.facts])
        if (answer := solver.check()) == z3.unsat:
            return True, None
        if answer == z3.sat and getattr(formula, "wraps", True):
            return False, {var: formula.constant(solver.model(), var) for var in wildcards_in(case.pattern)}
        if answer == z3.sat:
            break
    return False, None


def _where_wrong(case: Instance, kind: Callable[[Expr], Formula]) -> Formula | None:
    with suppress(Unsupported):
        formula = kind(case.when)
        before, after = formula.value(case.pattern), formula.value(case.result)
        is_wrong = z3.Or(z3.Not(before == after), z3.Not(formula.runs(case.result)))
        claims = [formula.runs(case.pattern), is_wrong]
        claims += formula.lemmas(before - after) if isinstance(formula, Integers) and case.pattern.type.is_int else ()
        formula.facts += claims
        return formula
    return None


def _with_values(instance: Instance, values: _Values) -> Instance:
    pattern, result, when = (substitute(part, values) for part in (instance.pattern, instance.result, instance.when))
    return instance._replace(pattern=pattern, result=result, when=when)


def _by_masks(instance: Instance, fixed: _Values) -> Iterator[_Case]:
    masks = [var for var in wildcards_in(instance.pattern) if var.type.is_bool]
    for truths in itertools.product((FALSE, TRUE), repeat=len(masks)):
        yield _with_values(instance, values := dict(zip(masks, truths))), fixed | values


def _by_powers(instance: Instance) -> Iterator[_Case]:
    """A solver is slow to multiply or divide by an unknown power of two, so those that there are get a turn each."""
    stated, nodes = set(conjuncts(instance.when)), postorder([instance.pattern, instance.result])
    operators = {getattr(node, "op", None) for node in nodes}
    counts = {node.children[1] for node in nodes if getattr(node, "op", None) in SHIFTS}
    for var in wildcards_in(instance.pattern):
        if var.type.is_int and set(conjuncts(is_pow2(var))) <= stated:
            numbers = [1 << power for power in range(var.type.hi.bit_length())]
        elif var in counts and operators & (DIVISIONS | {Op.MUL}):
            numbers = list(range(var.type.bits))
            yield instance._replace(when=instance.when & ((var < 0) | (var >= len(numbers)))), {}
        else:
            continue
        yield from ((_with_values(instance, fixed), fixed) for fixed in ({var: Imm(n, var.type)} for n in numbers))
        return
    yield instance, {}


def _samples(instance: Instance) -> Iterator[_Values]:
    """The simplest first. They refute many a rule sooner than a solver does, and are easier to read."""

    def pool(type_: Type) -> Sequence[float]:
        integers = [type_.wrap(n) for n in (1, 2, 0, 3, -1, 4, 6, -2, 8, type_.hi, type_.lo)]
        return _REALS if type_.is_float else integers

    rng, pools = random.Random(0), {var: pool(var.type) for var in wildcards_in(instance.pattern)}
    for number in range(_SAMPLES):
        yield {var: Imm(rng.choice(values[: 2 + number // 8]), var.type) for var, values in pools.items()}


def evaluated(root: Expr, values: _Values) -> str:
    """What the interpreter computes, as text, in which all NaNs are alike and the zeros are not."""

    def value(node: Any) -> Any:
        node = node.expanded() if isinstance(node, Apply) else values.get(node, node)
        return constant(node) if isinstance(node, Imm) else operation(node)(*map(value, node.children))

    try:
        with np.errstate(all="ignore"):
            return str(value(root)).lower()
    except RunError as error:
        return f"an error ({error.cause})"


def _confirmed(instance: Instance, values: _Values) -> str:
    before, after = evaluated(instance.pattern, values), evaluated(instance.result, values)
    if before == after or before.startswith("an error") or not holds_for(instance.when, values):
        return ""
    given = ", ".join(f"{var.name} = {evaluated(var, values)}" for var in wildcards_in(instance.pattern))
    return f"in {instance.label}, with {given}, the pattern gives {before} and the result {after}"
