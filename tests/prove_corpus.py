"""Proves the output of `optimize` on each of oneDNN's kernels: python tests/prove_corpus.py CORPUS [MUTANTS]

With MUTANTS, it also tries so many mutations of each output, and fails if one is proved that the interpreter refutes.
"""

import json
import random
import statistics
import sys
import time
from collections import Counter
from pathlib import Path

import jitir
from jitir.passes import optimize
from jitir.prover import prove
from jitir.tools.fuzz.mutations import mutated


def main(corpus, mutants="0"):
    verdicts, on_mutants, times = Counter(), Counter(), []
    for case in json.loads((Path(corpus) / "index.json").read_text()):
        name = case["name"]
        before = jitir.read(Path(corpus) / name / ("final.ir" if case["pipelined"] else "lowered.ir"))
        after, start = optimize(before), time.perf_counter()
        proof = prove(before, after)
        times.append(time.perf_counter() - start)
        verdicts[proof.verdict.value] += 1
        print(f"{name:40} {times[-1]:5.1f} s  {proof}", flush=True)
        for number in range(int(mutants)):
            mutant = mutated(jitir.Module([after]), random.Random(f"{name} {number}")).kernels[0]
            proof = prove(before, mutant, samples=0, seconds=10)
            assert not (proof and jitir.check(before, mutant).difference), f"a false proof: mutant {number} of {name}"
            on_mutants[proof.verdict.value] += 1
    print(f"{dict(verdicts)}; median {statistics.median(times):.1f} s, longest {max(times):.1f} s")
    if on_mutants:
        print(f"mutants: {dict(on_mutants)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
