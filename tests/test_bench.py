import json

import pytest

from jitir.errors import JitirError
from jitir.tools.bench import jobs
from jitir.tools.bench.frameworks import with_jitir
from jitir.tools.bench.programs import random_program


def test_programs_are_seeded_and_large_enough():
    assert random_program(500, 1) == random_program(500, 1) != random_program(500, 2)
    assert 500 <= len(random_program(500, 1).operations) < 530


@pytest.mark.parametrize("peer", jobs.PEERS)
def test_each_peer_reaches_an_equivalent_result(peer, cli):
    pytest.importorskip(peer)
    status, out, err = cli("bench", "--only", *jobs.JOBS, "--nodes", 60, "--repeats", 1, "--peers", peer, "--json")
    assert status == 0, err
    rows = json.loads(out)
    assert {"build", "rewrite", "substitute"} <= {row["job"] for row in rows}
    assert all(row["peer"] == peer and row["ratio"] == row["peer_time"] / row["own_time"] for row in rows)


def test_a_wrong_result_is_refused(cli, monkeypatch):
    pytest.importorskip("pymbolic")
    monkeypatch.setattr(with_jitir, "substitute", lambda kernel: kernel)
    with pytest.raises(JitirError, match="jitir gave a wrong result for the job substitute"):
        list(jobs.compare("substitute", [60], ["pymbolic"], 1))


def test_start_up_needs_no_peer(cli, monkeypatch):
    monkeypatch.setattr(jobs, "find_spec", lambda name: None)
    status, out, err = cli("bench", "--only", "build", "start", "--repeats", 1)
    assert status == 0 and "import jitir" in out and "build" not in out
    assert "pip install -e '.[bench]'" in err
    assert cli("bench", "--peers", "xdsl")[0] == 2
