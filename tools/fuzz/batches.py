"""The unit of work that `jitir fuzz` hands to a process. It names passes and modules, which each process loads."""

from __future__ import annotations

import itertools
import math
import random
import threading
import time
import uuid
from functools import lru_cache

import attrs

from jitir.ir.kernel import Module
from jitir.tools.fuzz.campaign import Campaign
from jitir.tools.fuzz.cases import steps_of
from jitir.tools.fuzz.judge import Finding, Judge, Tally
from jitir.tools.fuzz.steering import Scout
from jitir.tools.fuzz.texts import judge_text, mutated_text
from jitir.tools.parallel import Parcel


@attrs.frozen
class Batch:
    passes: str
    seed: int
    size: int
    features: frozenset[str]
    options: dict[str, str]
    judge: Judge
    parser: bool  # Whether it tests the parser, in place of the passes.
    numbers: range = range(0)
    original: Parcel[Module | None] = attrs.Factory(lambda: Parcel(None))
    deadline: float = math.inf  # By the wall clock. The first case runs anyway, in case the clocks disagree.
    run: uuid.UUID = attrs.Factory(uuid.uuid4)  # The same for all batches of one run.

    @property
    def campaign(self) -> Campaign:
        steps, scouts = steps_of(self.passes), _scouts(self.run, threading.get_ident())
        return Campaign(
            steps, self.seed, self.size, self.features, self.options, self.original.open(), self.judge, scouts
        )

    def text(self, number: int) -> str:
        campaign = self.campaign
        program = campaign.original or campaign.case(number).program
        return mutated_text(program, random.Random(f"text {self.seed} {number}"))


@lru_cache(maxsize=64)
def _scouts(run: uuid.UUID, thread: int) -> dict[str, Scout]:
    """Each worker keeps its search from one batch to the next."""
    return {}


def run_batch(batch: Batch) -> tuple[Tally, list[tuple[int, Finding]]]:
    tally = Tally()
    numbers = itertools.takewhile(lambda at: at == batch.numbers.start or time.time() < batch.deadline, batch.numbers)
    if not batch.parser:
        return tally, list(batch.campaign.findings(numbers, tally))
    verdicts = [(number, judge_text(batch.text(number), batch.judge.seconds, tally)) for number in numbers]
    tally.cases = len(verdicts)
    return tally, [(number, finding) for number, finding in verdicts if finding]
