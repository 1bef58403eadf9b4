"""A machine that knows nothing of PyTorch sees the whole of a recorded step."""

from collections import Counter

import numpy as np
from support import need_module

import nanpass
from nanpass.interpreter.machine import Machine
from nanpass.ir.ops import children, op_name

torch = need_module("torch")


class Counting(Machine):
    def __init__(self, run):
        super().__init__(run)
        self.met = Counter()

    def apply_many(self, primitive, *operands):
        self.met[self.step.op] += 1
        return super().apply_many(primitive, *operands)


class Expanding(Counting):
    def apply_many(self, primitive, *operands):
        results = super().apply_many(primitive, *operands)
        inside = self.expand(primitive, operands, results)
        return [inside.get(at, result) for at, result in enumerate(results)]


def test_a_plain_machine_meets_every_op_of_a_training_step():
    nn = torch.nn
    torch.manual_seed(0)
    layers = [
        nn.Conv1d(4, 4, 3),
        nn.BatchNorm1d(4),
        nn.GELU(),
        nn.AvgPool1d(2),
        nn.Dropout(),
        nn.LayerNorm(4),
    ]
    net = nn.Sequential(*layers)
    optimizer = torch.optim.AdamW(net.parameters(), foreach=True)

    def step(x, labels):
        y = net(x)[None]
        y = nn.functional.scaled_dot_product_attention(y, y, y)[0].cumsum(-1).sort().values.mean(1)
        loss = nn.functional.cross_entropy(y, labels) + (y * 2).softmax(-1).log().topk(2).values.nanmedian()
        loss.backward()
        optimizer.step()
        return loss

    report = nanpass.torch.explain(step, torch.randn(2, 4, 10), torch.tensor([0, 3]))
    machine = Counting(report.run)
    results = machine.execute()
    ops = [op for op in children(machine.program.entry) if op.results]
    assert [op_name(op) for op in ops if op not in machine.met] == []
    assert {"aten._softmax", "aten.convolution", "aten.sort", "aten.gelu_backward"} <= set(map(op_name, ops))
    np.testing.assert_array_equal(results[0], report.outputs[0])


def test_the_machine_decides_whether_to_look_inside():
    x = torch.tensor([1.0, 2.0])
    run = nanpass.torch.explain(lambda x: (x * 2).softmax(0).log(), x).run
    plain, expanding = Counting(run), Expanding(run)
    for machine in (plain, expanding):
        np.testing.assert_allclose(machine.execute()[0], (x * 2).log_softmax(0), rtol=1e-6)
    assert [op_name(op) for op in plain.met if op.operands] == ["aten.mul", "aten._softmax", "aten.log"]
    assert "aten.exp" in map(op_name, expanding.met)
