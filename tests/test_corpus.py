"""oneDNN's own kernels. The figures here are jitir's estimates; docs/benchmarks.md has the counted ones."""

import json

import pytest

import jitir as j
from jitir import passes

PARTS = 8


def cases(corpus, part):
    return [(corpus / case["name"], case["pipelined"]) for case in json.loads((corpus / "index.json").read_text())][
        part::PARTS
    ]


@pytest.mark.parametrize("part", range(PARTS))
def test_optimize_keeps_events_and_budget_and_beats_onednn(corpus, part):
    for folder, pipelined in cases(corpus, part):
        theirs = j.read(folder / "final.ir")
        before = theirs if pipelined else j.read(folder / "lowered.ir")
        after = j.parse(j.to_text(passes.optimize(before, strict=True), "onednn"))
        assert j.check(before, after, count=3), folder.name
        assert j.overhead(after) < j.overhead(theirs), folder.name


@pytest.mark.parametrize(("name", "stage"), [("hoist-exprs", "cse"), ("hoist-send-masks", "unmasked")])
def test_the_hoisting_passes_keep_events_and_budget(corpus, name, stage):
    for folder, _ in cases(corpus, 1):
        before = j.read(folder / f"{stage}.ir")
        assert j.check(before, passes.optimize(before, name, strict=True), count=3), folder.name


def test_widen_overflow_gives_the_events_of_onednn(corpus):
    before, after = (j.read(corpus.parent / "overflow" / f"{name}.ir") for name in ("before", "after"))
    assert j.check(after, before).difference
    assert j.check(after, passes.widen_overflow(before))
    fits = j.read(corpus / "small.ir")
    assert passes.widen_overflow(fits) is fits


def test_unrolling_gives_way_where_it_crowds_out_more_than_it_saves(corpus):
    tight = j.read(corpus.parent / "logs" / "xe2-conv-with-reorder.log", regs=136)
    assert j.overhead(passes.optimize(tight)) <= j.overhead(passes.optimize(tight, growth=1))
