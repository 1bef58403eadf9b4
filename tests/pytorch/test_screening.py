"""A step that the screening clears is one in which the tracer finds nothing, on seeded random programs."""

import os
import random
import types

from support import need_module

import nanpass

torch = need_module("torch")
F = torch.nn.functional
PROGRAMS = int(os.environ.get("NANPASS_RANDOM_PROGRAMS", 150))
AWKWARD = 2 * [0.0, -1.0, 100.0, -200.0, 3e9, 2e38, -2e38, 1e-30] + [torch.nan, torch.inf, -torch.inf]
KEEP = torch.tensor([True, False, True, True])
far = types.ModuleType("far")


def in_place(a, b):
    a = a.clone()
    a[1:3].div_(b[:2])
    return a


def assigned(a, b):
    a = a.clone()
    a[~a.isfinite()] = b[0]
    return a


UNARY = "exp log sqrt rsqrt tanh sigmoid relu sign floor erfinv nan_to_num"
BINARY = "add sub mul div pow maximum fmin hypot atan2 xlogy remainder"
STEPS = [
    *(lambda a, b, name=name: getattr(a, name)() for name in UNARY.split()),
    *(getattr(torch, name) for name in BINARY.split()),
    in_place,
    assigned,
    lambda a, b: torch.where(a > 1, a, b),
    lambda a, b: torch.where(a.isfinite().all(), b, torch.inf),
    lambda a, b: a.masked_fill(~KEEP, -torch.inf),
    lambda a, b: a.masked_fill(~KEEP, torch.inf) * b,
    lambda a, b: a.softmax(0),
    lambda a, b: F.layer_norm(a, (4,)),
    lambda a, b: F.normalize(a, dim=0),
    lambda a, b: F.dropout(a),
    lambda a, b: F.max_pool1d(a[None], 2)[0].repeat(2),
    lambda a, b: a.clamp(-1, 1),
    lambda a, b: a.cumsum(0),
    lambda a, b: a.cummax(0).values,
    lambda a, b: b + a.max(),
    lambda a, b: b + a.nansum(),
    lambda a, b: b + a.nanmedian(),
    lambda a, b: b + a.median(0).indices,
    lambda a, b: a.outer(b) @ b,
    lambda a, b: a.sort().values[:2].repeat(2),
    lambda a, b: b[a.argsort()],
    lambda a, b: b * a.argmin(),
    lambda a, b: b * a.topk(1).indices,
    lambda a, b: b * a.count_nonzero(),
    lambda a, b: b * torch.bucketize(a, torch.arange(3.0)),
    lambda a, b: b * a.detach().sum(dtype=torch.int32),
    lambda a, b: b * a.bool(),
    lambda a, b: b * a.signbit(),
    lambda a, b: b if a[0] > 1 else -b,
    lambda a, b: b * a[0].item(),
    lambda a, b: a.long().float(),
    lambda a, b: a.to(torch.uint8).float(),
    lambda a, b: torch.zeros(4, dtype=torch.int16).copy_(a.detach()).float(),
    lambda a, b: (a.detach().view(torch.int32) >> 23).float(),
    lambda a, b: a.half().float(),
    lambda a, b: a.detach().to(torch.float8_e4m3fn).float(),
    lambda a, b: torch.complex(a, b).abs(),
    lambda a, b: torch.cat([a[:2], b[2:]]),
]
ENDS = [
    lambda y, x: y,
    lambda y, x: y[2:],
    lambda y, x: y.tolist() and None,
    lambda y, x: setattr(far, "kept", y),
    lambda y, x: x.data[1:].copy_(y.detach()[1:].clone()).shape,
    lambda y, x: y.sum().backward() if y.requires_grad else y.argmax(),
]


def random_step(chance):
    plan = [(chance.choice(STEPS), chance.randrange(n + 2)) for n in range(chance.randrange(1, 5))]
    end = chance.choice(ENDS)

    def step(*values):
        torch.manual_seed(0)
        for function, other in plan:
            values += (function(values[-1], values[other]),)
        return end(values[-1], values[0])

    return step


def test_checked_fails_a_step_exactly_when_explain_does():
    seen = set()
    for seed in range(PROGRAMS):
        chance = random.Random(seed)
        step, requires_grad = random_step(chance), chance.random() < 0.5
        for _ in range(3):
            rows = [[chance.uniform(0.5, 2) for _ in range(4)] for _ in range(2)]
            for _ in range(chance.randrange(4)):
                chance.choice(rows)[chance.randrange(4)] = chance.choice(AWKWARD)

            def arguments(rows=rows, requires_grad=requires_grad):
                return [torch.tensor(row, requires_grad=requires_grad) for row in rows]

            report = nanpass.torch.explain(step, *arguments())
            seen.add(report.findings[0].severity if report.findings else None)
            for level in ("error", "warning"):
                reports = []
                nanpass.torch.checked(step, fail_on=level, on_error=reports.append)(*arguments())
                assert bool(reports) == report.fails(level), f"seed {seed}, {level}, {rows}\n{report}"
    assert seen == {"error", "warning", "note", None}
