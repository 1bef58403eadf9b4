"""What it costs to leave `nanpass.torch` on, in the training of a Llama of 18M parameters."""

import multiprocessing
import resource
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor

import torch
import transformers

import nanpass
from benchmarks.harness import Result, compare, seconds, summarise

SIZES = {"vocab_size": 4000, "hidden_size": 512, "intermediate_size": 1536, "num_hidden_layers": 4}
Step = Callable[..., float]


def training_step(*, compiled: bool = False, zeroes_first: bool = False) -> Step:
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**SIZES, num_attention_heads=8, use_cache=False)
    model = transformers.LlamaForCausalLM(config)
    optimizer, tokens = torch.optim.AdamW(model.parameters(), 1e-4), torch.randint(4000, (2, 128))
    forward = torch.compile(model) if compiled else model

    def step(weight: float = 2.0) -> float:
        if zeroes_first:
            optimizer.zero_grad()
        loss = forward(tokens, labels=tokens).loss * torch.tensor(weight).log()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        if not zeroes_first:
            optimizer.zero_grad()
        return loss.item()

    return step


def _times() -> Iterator[Result]:
    for form, target in (("eager", 1.2), ("compiled", 1.1)):
        step = training_step(compiled=form == "compiled")
        checked = nanpass.torch.checked(step)
        yield compare(f"`checked`, {form}", "the plain step", checked, step, target=target, rounds=31)

    def steps() -> None:
        for _ in range(4):
            step()

    def watched() -> None:
        with nanpass.torch.watch():
            steps()

    step = training_step()
    yield compare("`watch`, four eager steps", "the plain steps", watched, steps, target=1.2)


def _peak_and_time(is_checked: bool, last: float, zeroes_first: bool) -> tuple[float, float]:
    """The peak beyond the imports, and the time of the last of four steps."""
    assert transformers.LlamaForCausalLM and nanpass.torch
    before, reports = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, []
    step = training_step(zeroes_first=zeroes_first)
    if is_checked:
        step = nanpass.torch.checked(step, on_error=reports.append if last == 0 else "raise")
    step(), step(), step()
    took = seconds(lambda: step(last))
    assert [report.findings[0].op for report in reports] == ["math.log"] * (last == 0)
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / 1e6, took


def _apart(is_checked: bool, last: float = 2.0, *, zeroes_first: bool = False) -> list[tuple[float, float]]:
    """A child's peak starts at its parent's, so each is forked from a server that is small."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), max_tasks_per_child=1) as pool:
        return [pool.submit(_peak_and_time, is_checked, last, zeroes_first).result() for _ in range(3)]


def _peaks() -> Iterator[Result]:
    def row(work: str, ours: list, theirs: list, column: int, target: float) -> Result:
        pairs = [(our[column], their[column]) for our, their in zip(ours, theirs)]
        return summarise(work, "the plain step", pairs, target=target, unit=("MB", "s")[column])

    plain, failing = _apart(False), _apart(True, 0.0)
    yield row("Peak memory", _apart(True), plain, 0, 1.2)
    first = (_apart(is_checked, zeroes_first=True) for is_checked in (True, False))
    yield row("Peak memory, with `zero_grad` first", *first, 0, 1.2)
    yield row("Peak memory of a failing step", failing, plain, 0, 3)
    yield row("A failing step and its report", failing, plain, 1, 10)


def results() -> Iterator[Result]:
    yield from _peaks()
    yield from _times()
