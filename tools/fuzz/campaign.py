"""Numbers the cases of a fuzzing run. A case depends only on the settings and its number, wherever it is made."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator
from functools import partial

import attrs

from jitir.errors import UsageError, VerifyError
from jitir.generate.extensions import extension_for
from jitir.generate.random_exprs import FEATURES
from jitir.generate.random_kernels import KernelMaker
from jitir.generate.rule_kernels import rule_kernel
from jitir.ir.kernel import Kernel, Module
from jitir.ir.verify import verify
from jitir.tools.fuzz import own_passes  # noqa: F401  It registers them.
from jitir.tools.fuzz.cases import Case, Step
from jitir.tools.fuzz.judge import Finding, Judge, Tally
from jitir.tools.fuzz.mutations import mutated
from jitir.tools.fuzz.steering import Scout

SIZE = 8
_SMALL, _SAMPLES_IF_SMALL = 8, 18  # A kernel of a few statements tests little but its inputs.
_PIPELINE_LENGTHS = (1, 1, 1, 1, 2, 2, 3)


@attrs.frozen
class Campaign:
    """With an `original`, each case is a mutation of that in place of a new kernel. `options` are never varied."""

    steps: tuple[Step, ...]
    seed: int = 0
    size: int = SIZE
    features: Iterable[str] = FEATURES
    options: dict[str, str] = attrs.Factory(dict)
    original: Module | None = None
    judge: Judge = attrs.Factory(Judge)
    scouts: dict[str, Scout] = attrs.Factory(dict)  # By pass. They only save searching again.

    def case(self, number: int) -> Case:
        rng = random.Random(f"{self.seed} {number}")
        length = min(rng.choice(_PIPELINE_LENGTHS), len(self.steps))
        steps = tuple(rng.sample(self.steps, length))
        program = mutated(self.original, rng) if self.original else self._new_program(steps, number, rng)
        return Case(program, steps, self._options(steps, rng), rng.randrange(1 << 16))

    def _new_program(self, steps: tuple[Step, ...], number: int, rng: random.Random) -> Module:
        first = steps[0]
        period = 8 if first.run.keeps_budget else 2  # Small kernels put no budget to the test.
        if first.code and number % period == 1:
            if first.spelling not in self.scouts:
                options = self._options((first,), random.Random(self.seed))
                self.scouts[first.spelling] = Scout(first, self.seed, self.features, options, self.judge.seconds)
            return Module([self.scouts[first.spelling].kernel(number // period, rng)])
        extension = extension_for(*(step.run.name for step in steps))
        maker = KernelMaker(rng.randrange, self.size, self.features, extension.statements)
        programs = extension.programs + [partial(rule_kernel, step.rules) for step in steps if step.rules]
        made = rng.choice([KernelMaker.kernel, *programs * 3])(maker)
        program = Module([made]) if isinstance(made, Kernel) else made
        if extension.statements or extension.programs:
            try:
                verify(program)
            except VerifyError as error:
                raise UsageError(f"a maker that was added with extend() gave an invalid kernel: {error}") from None
        return program

    def _options(self, steps: tuple[Step, ...], rng: random.Random) -> dict[str, str]:
        options: dict[str, str] = {}
        for each in (step.run for step in steps):
            known = extension_for(each.name)
            for key in each.options:
                if key in known.options and (key in known.required or rng.randrange(2)):
                    options[key] = rng.choice(known.options[key])
        return options | self.options

    def findings(self, numbers: Iterable[int], tally: Tally) -> Iterator[tuple[int, Finding]]:
        for number in numbers:
            case = self.case(number)
            tally.cases += 1
            tally.statements += case.size
            judge = attrs.evolve(self.judge, samples=_SAMPLES_IF_SMALL) if case.size <= _SMALL else self.judge
            if finding := judge(case, tally):
                yield number, finding
