"""Prints how soon the fuzzer finds each planted fault. The arguments are a seed, and the names of faults."""

import statistics
import sys

from jitir.tools.fuzz.reducer import shrunk
from planted import FAULTS
from planted.search import first_finding

seed, *names = sys.argv[1:] or ["0"]
times = []
for name in names or FAULTS:
    campaign, number, finding, seconds = first_finding(*FAULTS[name], int(seed))
    size = finding and shrunk(campaign.case(number), finding, campaign.judge)[0].size
    print(f"{name:32} case {number:4} {seconds:6.2f} s  {finding and finding.kind}, {size} statements", flush=True)
    times.append(seconds)
print(f"median {statistics.median(times):.2f} s, longest {max(times):.1f} s of CPU time, for {len(times)} faults")
