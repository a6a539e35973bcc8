"""Fits a kernel to its registers: tries rewrites from the mildest up, and keeps the one that its judge likes best."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs

from jitir.backends.dialects import BACKEND_OF
from jitir.backends.source import hardware_thread
from jitir.errors import UsageError
from jitir.fitting.candidates import HIGHEST_PRICE, USUAL_MARGIN, Candidates, Means, Recipe
from jitir.fitting.model import modelled_figures
from jitir.fitting.timing import Timer, gpu_timer
from jitir.fitting.vendor import Figures, compiler_of, vendor_figures
from jitir.ir.kernel import Kernel
from jitir.ir.target import Target
from jitir.ir.verify import verify

GROWTH = 0.1
MOST_TRIALS = 15
_PRICES = (1.2, 2.0, 3.0, 5.0, HIGHEST_PRICE)
_FENCE_EVERY = 24
_SAME = 1.03  # Spills or times that are this close are a draw, which the milder means win.


@attrs.frozen
class Trial:
    recipe: Recipe
    kernel: Kernel = attrs.field(repr=False)
    figures: Figures
    seconds: float | None = None


@attrs.frozen
class Fit:
    """`judge` names where the figures are from. The first of `trials` is the input."""

    chosen: Trial
    trials: list[Trial] = attrs.field(repr=False)
    judge: str
    why_untimed: str = ""

    @property
    def kernel(self) -> Kernel:
        return self.chosen.kernel

    @property
    def before(self) -> Figures:
        return self.trials[0].figures

    @property
    def after(self) -> Figures:
        return self.chosen.figures

    def __str__(self) -> str:
        kernel, first = self.kernel, self.trials[0]
        rows = {"registers": "registers", "spill bytes": "spills", "global loads": "global_loads"}
        lines = [f"{kernel.name} on {kernel.target.name} with {kernel.target.regs} registers, by {self.judge}"]
        for label, field in (rows | {"instructions": "instructions"}).items():
            lines.append(f"  {label:13} {getattr(self.before, field)} -> {getattr(self.after, field)}")
        if first.seconds is not None and self.chosen.seconds is not None:
            lines.append(f"  {'time':13} {first.seconds * 1e6:.1f} -> {self.chosen.seconds * 1e6:.1f} us")
        lines.append(f"  {'means':13} {self.chosen.recipe}")
        if self.why_untimed:
            lines.append(f"  These are static counts. Nothing was timed: {self.why_untimed}.")
        return "\n".join(lines)


def fit(
    kernel: Kernel,
    target: Target | str | None = None,
    regs: int | None = None,
    *,
    growth: float = GROWTH,
    inputs: Mapping[str, Any] | None = None,
    timer: Timer | None = None,
    after_each: Callable[[Trial], object] | None = None,
) -> Fit:
    """Rewrite a kernel so that the vendor's compiler spills less. Its results keep their bits.

    The code may grow by the share `growth` of the input's instructions. Unless the input is kept, the result's
    arrays are `restrict`. Where a GPU of the target is present the candidates are timed, on `inputs` by name and on
    random arrays for the rest, and the fastest is kept. `timer(kernel)` gives seconds in its place.
    """
    if not isinstance(kernel, Kernel):
        raise UsageError(f"fit takes a Kernel, got {type(kernel).__name__}")
    if not growth >= 0:
        raise UsageError(f"the growth must be 0 or more, got {growth}")
    verify(kernel)
    kernel = kernel.with_target(target, regs)
    if kernel.target.compiler not in BACKEND_OF:
        raise UsageError(f"fit needs the target of a vendor's compiler, such as sm_90 or pvc, not {kernel.target.name}")
    try:
        judge, measure = compiler_of(kernel.target), vendor_figures
    except UsageError as error:
        judge, measure = f"jitir's model, since {error.cause}", modelled_figures
    search = _Search(kernel, measure, growth, after_each)
    trials = search.run()
    if len(trials) == 1:
        return Fit(trials[0], trials, judge)
    try:
        timer = timer or gpu_timer(kernel, inputs or {})
    except UsageError as error:
        return Fit(search.best(), trials, judge, error.cause)
    trials = [attrs.evolve(trial, seconds=timer(trial.kernel)) for trial in trials]
    return Fit(_mildest(trials, lambda trial: trial.seconds or 0), trials, judge)


def _mildest(trials: list[Trial], score: Callable[[Trial], float]) -> Trial:
    least = min(map(score, trials))
    drawn = [trial for trial in trials if score(trial) <= least * _SAME]
    return min(drawn, key=lambda trial: (trial.recipe.severity, score(trial), trial.figures.instructions))


class _Search:
    def __init__(
        self, kernel: Kernel, measure: Callable[[Kernel], Figures], growth: float, after_each: Callable[..., Any] | None
    ) -> None:
        self.kernel, self.measure, self.growth, self.after_each = kernel, measure, growth, after_each
        self.trials: dict[Recipe, Trial] = {}

    def run(self) -> list[Trial]:
        if self._try(Recipe(Means.NONE), self.kernel).figures.spills:
            self.candidates = Candidates(self.kernel)
            for recipe in self._recipes():
                if recipe not in self.trials:
                    trial = self._try(recipe, self.candidates.kernel_of(recipe))
                    if not self.best().figures.spills and not trial.recipe.fence_every:
                        break
        return list(self.trials.values())

    def _try(self, recipe: Recipe, kernel: Kernel) -> Trial:
        trial = self.trials[recipe] = Trial(recipe, kernel, self.measure(kernel))
        if self.after_each:
            self.after_each(trial)
        return trial

    @property
    def _limit(self) -> float:
        """The compiler may have unrolled the input's loops, so it is also measured with them rolled."""
        plain = (trial for recipe, trial in self.trials.items() if recipe.means <= Means.RESTRICT)
        return min(trial.figures.instructions for trial in plain) * (1 + self.growth)

    def best(self) -> Trial:
        trials = list(self.trials.values())
        allowed = [trial for trial in trials[1:] if trial.figures.instructions <= self._limit]
        best = _mildest([trials[0], *allowed], lambda trial: trial.figures.spills)
        # A loop that is merely kept rolled has fewer spill instructions, and runs them more often.
        is_merely_rolled = best.recipe.means is Means.RESTRICT and best.figures.spills and self._has_loops
        return trials[0] if is_merely_rolled else best

    @property
    def _has_loops(self) -> bool:
        return any(graph.places[0].block.level for graph in self.candidates.graphs)

    def _extra(self, recipe: Recipe) -> float:
        """The instructions that the model expects a recipe to add."""
        plans, every = self.candidates.plans(recipe), recipe.fence_every
        return sum(p.repeated + p.spill_instructions + (len(p.steps) / every if every else 0) for p in plans)

    def _spills(self, recipe: Recipe) -> int:
        return sum(plan.spill_words for plan in self.candidates.plans(recipe))

    def _recipes(self) -> Iterator[Recipe]:
        yield Recipe(Means.RESTRICT)
        if not self.candidates.graphs:
            return
        reordered, lanes = Recipe(Means.REORDER), self.candidates.lanes
        if lanes > 1:  # Only scalars can be pinned, and the back end must still spread the vectors.
            yield from [reordered] * (hardware_thread(self.candidates.kernel_of(reordered)).lanes == lanes)
            return
        yield reordered
        every = _FENCE_EVERY if self.kernel.target.compiler == "ptxas" else 0  # Under IGC no fence was seen to win.
        yield (known := Recipe(Means.RELOAD, fence_every=every))
        for margin in self._margins(known):
            for _ in range(2):  # Once more if the code grew too much.
                if self.best().figures.spills:
                    yield (known := self._most_promising(self.trials[known], margin))
                    if self.trials[known].figures.instructions <= self._limit:
                        break
        for other in (every // 2, every * 2) if self.best().recipe.fence_every else ():
            if self.best().figures.spills:
                yield attrs.evolve(self.best().recipe, fence_every=other)
        yield attrs.evolve(self.best().recipe, fence_every=0)  # A fence stays only if it wins.

    def _margins(self, known: Recipe) -> list[int]:
        """Where the model sees room for all that must be held, the compiler is left ever more of the registers."""
        room, generous = self.candidates.capacity, Recipe(Means.RECOMPUTE, _PRICES[-1], 2 * USUAL_MARGIN)
        margins = [USUAL_MARGIN, 2 * USUAL_MARGIN, 14, 0]
        if not self._spills(generous):
            margins = [USUAL_MARGIN, max(room // 12, 8), max(room // 6, 14), room // 3]
        return margins if known.fence_every else margins[:3]

    def _most_promising(self, known: Trial, margin: int) -> Recipe:
        """The recipe that spills least in the model, of those that should stay within the limit of instructions."""
        recipes = [Recipe(Means.RECOMPUTE, price, margin, known.recipe.fence_every) for price in _PRICES]
        recipes.insert(0, attrs.evolve(recipes[2], means=Means.RELOAD))
        room = self._limit - known.figures.instructions + self._extra(known.recipe)
        small = [each for each in recipes if self._extra(each) <= room] or [min(recipes, key=self._extra)]
        return min(small, key=lambda each: (self._spills(each), self._extra(each)))
