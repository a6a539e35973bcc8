import time

from jitir.tools.fuzz.campaign import Campaign
from jitir.tools.fuzz.cases import Step
from jitir.tools.fuzz.judge import Judge, Tally

CASES = 2000


def first_finding(faulty, kind, seed=0):
    """The campaign, the number of the first case with a finding, that finding, and the seconds that it took."""
    steps = (Step(faulty.name, faulty),)  # Without its code, so that the usual kernels alone must find the fault.
    campaign = Campaign(steps, seed, judge=Judge(seconds=0.5) if kind == "hang" else Judge())
    start = time.process_time()
    number, finding = next(campaign.findings(range(CASES), Tally()), (CASES, None))
    return campaign, number, finding, time.process_time() - start
