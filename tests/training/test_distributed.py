"""Two ranks on this machine, over Gloo. Each fault is rank 1's."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import need_module

need_module("torch")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface is named for Linux")

KINDS = ["ddp", "fsdp", "tp", "tp-compiled"]


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    script, store = Path(__file__).with_name("ranks.py"), tmp_path_factory.mktemp("ranks") / "store"
    commands = [[sys.executable, script, rank, store, *KINDS] for rank in "01"]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) for command in commands]
    try:
        printed = [rank.communicate(timeout=400)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    return [json.loads(text.partition(b"RESULTS")[2]) for text in printed]


@pytest.mark.parametrize("how", ["checked", "watch"])
@pytest.mark.parametrize("kind", KINDS)
def test_both_ranks_end_as_if_they_had_seen_only_the_good_steps(ranks, kind, how):
    assert [rank[kind][how][0] for rank in ranks] == [rank[kind]["plain"][0] for rank in ranks]


@pytest.mark.parametrize("kind", KINDS)
def test_the_rank_that_made_the_nan_names_it(ranks, kind):
    other, (batch, weight, metric) = (rank[kind]["checked"][1] for rank in ranks)
    assert (batch, metric) == ("log(-1) is NaN", "sqrt(-1) is NaN") and "0.weight`) holds NaN" in weight
    assert other == [*["NaN arrived through a collective"] * 2, "rank 1 has found NaN in this step"]


def test_explain_puts_back_a_sharded_buffer(ranks):
    assert [rank["explained"] for rank in ranks] == [[[1, 1], [0, 0], False]] * 2
