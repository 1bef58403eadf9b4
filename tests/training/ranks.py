"""One of two ranks. `test_distributed.py` starts both, and reads what they print."""

import datetime
import json
import sys
import warnings
from contextlib import nullcontext
from functools import partial

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import nanpass

RANK = int(sys.argv[1])


def build(kind):
    torch.manual_seed(0)
    net, mesh = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3)), init_device_mesh("cpu", (2,))
    if kind.startswith("fsdp"):
        for part in (net[0], net[2], net):
            fully_shard(part, mesh=mesh)
    elif kind.startswith("tp"):
        parallelize_module(net, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    else:
        net = nn.parallel.DistributedDataParallel(net, gradient_as_bucket_view=True)
    return net, torch.optim.AdamW(net.parameters())


def local(tensor):
    return (tensor.to_local() if isinstance(tensor, DTensor) else tensor).detach()


def train(kind, faults, how):
    """Gives the weights, and the first finding of each step that raised."""
    (net, optimizer), found = build(kind), []
    forward = torch.compile(net) if kind.endswith("compiled") else net

    def step(x, metric):
        with net.no_sync() if kind == "ddp" else nullcontext():
            forward(x.log()).square().mean().backward()
        forward(x.abs()).square().mean().backward()
        metric = metric.sqrt()
        optimizer.step()
        optimizer.zero_grad()
        return metric

    step = nanpass.torch.checked(step) if how == "checked" else step
    with nanpass.torch.watch(on_error="skip") if how == "watch" else nullcontext():
        for fault in faults:
            own, shard = fault if RANK else None, local(next(net.parameters()))
            old = shard.clone()
            if own == "weight":
                shard[0, 0] = torch.nan
            x = torch.full((2, 4), -1.0 if own == "batch" else 2.0 + RANK * (not kind.startswith("tp")))
            try:
                step(x, torch.tensor(-1.0 if own == "metric" else 1.0))
            except nanpass.NanCheckError as error:
                found.append(error.report.findings[0].message)
                shard.copy_(old) if own == "weight" else None
    return [local(parameter).tolist() for parameter in net.parameters()], found


def explained():
    class Counting(nn.Module):
        def forward(self, x):
            return self.total.add_(1).to_local() * x

    net = Counting()
    net.register_buffer("total", distribute_tensor(torch.zeros(4), init_device_mesh("cpu", (2,)), [Shard(0)]))
    report = nanpass.torch.explain(net, torch.ones(2))
    sharded, _ = build("fsdp")
    fails = nanpass.torch.explain(sharded, torch.ones(2, 4)).fails()
    sharded(torch.ones(2, 4)).sum().backward()
    return [report.outputs[0].tolist(), net.total.to_local().tolist(), fails]


def with_an_unchecked_peer():
    group, x = dist.new_group(), torch.ones(1)
    step = partial(dist.all_reduce, x, group=group)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        for _ in range(2):
            (step if RANK else nanpass.torch.checked(step))()
    return [x.item(), sum("every rank" in str(each.message) for each in warned)]


def main():
    store, timeout = dist.FileStore(sys.argv[2], 2), datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", store=store, rank=RANK, world_size=2, timeout=timeout)
    warnings.simplefilter("ignore")
    results = {"explained": explained()}
    for kind in sys.argv[3:]:
        results[kind] = {
            "plain": train(kind, [None] * 2, None),
            "checked": train(kind, ["batch", None, "weight", "metric", None], "checked"),
            "watch": train(kind, [None, "batch", None], "watch"),
        }
    results["unchecked peer"] = with_an_unchecked_peer()
    if not RANK:  # alone, so it must wait for no other
        nanpass.torch.checked(torch.log)(torch.ones(1))
    dist.barrier()
    print("RESULTS", json.dumps(results))
    dist.destroy_process_group()


main()
