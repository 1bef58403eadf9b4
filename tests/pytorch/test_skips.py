"""Runs whose updates a `GradScaler` or the user's own guard skips."""

import contextlib

import pytest
from support import need_module

import nanpass

torch = need_module("torch")
nn = torch.nn


def scaled(net, optimizer, scale=65536.0):
    scaler = torch.amp.GradScaler("cpu", init_scale=scale)

    def update(loss):
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    return update


def by_loss(net, optimizer):
    def update(loss):
        if torch.isfinite(loss):
            loss.backward()
            optimizer.step()

    return update


def by_gradients(net, optimizer):
    def update(loss):
        loss.backward()
        if not any(it.grad.isnan().any() for it in net.parameters()):
            optimizer.step()

    return update


def by_norm(net, optimizer):
    def update(loss):
        loss.backward()
        if nn.utils.clip_grad_norm_(net.parameters(), 1.0) < 1e6:
            optimizer.step()

    return update


def train(way, guard, is_bad, steps=60, **options):
    """Gives how many updates were made."""
    net, updates = nn.Linear(2, 1), []
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01, **options)
    update = guard(net, optimizer)

    def step(x):
        update((net(x) * x.sqrt()).mean())
        optimizer.zero_grad()

    step = nanpass.torch.checked(step) if way == "checked" else step
    with nanpass.torch.watch() if way == "watch" else contextlib.nullcontext():
        for at in range(steps):
            before = net.bias.item()
            step(torch.full((2,), -1.0 if is_bad(at) else 1.0))
            updates.append(net.bias.item() != before)
    return sum(updates)


WAYS = pytest.mark.parametrize("way", ["checked", "watch"])
GUARDS = pytest.mark.parametrize("guard", [scaled, by_loss, by_gradients, by_norm])


@WAYS
@GUARDS
def test_the_25th_skip_in_a_row_is_an_error_with_its_origin(way, guard):
    seen = []
    with pytest.raises(nanpass.NanCheckError) as raised:
        train(way, guard, lambda at: seen.append(at) or at >= 5)
    report = raised.value.report
    assert report.findings[0].message == "sqrt(-1) is NaN"
    assert "skipped 25 updates in a row" in str(report)
    # Without a step function, a guard's round is seen to end only as the next begins.
    assert seen[-1] == 29 + (way == "watch" and guard is not scaled)


@WAYS
@GUARDS
def test_skips_that_end_in_time_are_quiet(way, guard):
    assert train(way, guard, lambda at: at % 25 != 0, 51) == 3


def test_a_fused_optimizer_skips_by_itself():
    with pytest.raises(nanpass.NanCheckError, match="sqrt"):
        train("checked", scaled, lambda _: True, fused=True)


def test_a_scaler_may_take_long_to_find_its_scale():
    net = nn.Linear(2, 1)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
    update, before = scaled(net, optimizer, 2.0**50), net.bias.item()
    with nanpass.torch.watch():
        for _ in range(40):
            optimizer.zero_grad()
            update(net(torch.ones(2)).half().float().sum())
    assert net.bias.item() != before


@WAYS
def test_a_nan_that_is_replaced_by_design_is_quiet(way):
    def mended(net, optimizer):
        def update(_):
            (0 * net(torch.ones(2))).sqrt().backward()
            for parameter in net.parameters():
                if parameter.grad.isnan().any():
                    parameter.grad.nan_to_num_(1.0)
            optimizer.step()

        return update

    assert train(way, mended, lambda _: False) == 60


def test_a_sampler_may_reject_every_proposal():
    @nanpass.torch.checked
    def sample(x):
        proposal = x - 2
        return proposal if torch.rand(()).log() < proposal.log() - x.log() else x

    assert [sample(torch.ones(())).item() for _ in range(60)] == [1] * 60
