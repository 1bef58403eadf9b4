"""Two ranks on this machine, over Gloo. Each fault is rank 1's."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import need_module, run_two_ranks

need_module("torch")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface is named for Linux")

KINDS = ["ddp", "fsdp", "tp", "tp-compiled"]


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    script, store = Path(__file__).with_name("ranks.py"), tmp_path_factory.mktemp("ranks") / "store"
    printed = run_two_ranks(lambda rank: [sys.executable, script, rank, store, *KINDS], 400)
    return [json.loads(text.partition(b"RESULTS")[2]) for text in printed]


@pytest.mark.parametrize("how", ["checked", "watch"])
@pytest.mark.parametrize("kind", KINDS)
def test_both_ranks_end_as_if_they_had_seen_only_the_good_steps(ranks, kind, how):
    assert [rank[kind][how][0] for rank in ranks] == [rank[kind]["plain"][0] for rank in ranks]


@pytest.mark.parametrize("kind", KINDS)
def test_the_rank_that_made_the_nan_names_it(ranks, kind):
    other, (batch, weight, metric) = (rank[kind]["checked"][1] for rank in ranks)
    assert (batch, metric) == ("log(-1) is NaN", "sqrt(-1) is NaN") and "0.weight` holds NaN" in weight
    assert other == [*["NaN arrived through a collective"] * 2, "rank 1 has found NaN in this step"]


def test_explain_puts_back_a_sharded_buffer(ranks):
    assert [rank["explained"] for rank in ranks] == [[[1, 1], [0, 0], False]] * 2


def test_a_rank_that_is_not_checked_is_not_waited_for(ranks):
    assert [rank["unchecked peer"] for rank in ranks] == [[4, 1], [4, 0]]


SCRIPT = """
import os
os.environ["OMP_NUM_THREADS"] = "1"
import torch
assert torch.get_num_threads() == 1
torch.distributed.init_process_group("gloo")
net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
optimizer = torch.optim.Adam(net.parameters())
for number in range(4):
    net(torch.tensor([1.0 - 2 * (number == 2) * torch.distributed.get_rank()]).sqrt()).backward()
    optimizer.step()
    optimizer.zero_grad()
print(f"steps {optimizer.state[net.module.weight]['step']}", flush=True)
torch.distributed.destroy_process_group()
"""


def test_torchrun_with_an_unedited_script(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "-m", "nanpass"]
    done = subprocess.run(
        [*launch, "--on-error=skip", "--html=page.html", "train.py"],
        cwd=tmp_path,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "2"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0 and done.stdout.count("steps 3") == 2, done.stderr
    assert "sqrt(-1) is NaN" in (tmp_path / "page-rank1.html").read_text()
