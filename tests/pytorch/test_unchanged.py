"""Recording gives eager's values, and `explain` leaves the caller's objects as they were."""

import copy
import random

import numpy as np
import pytest
from support import need_module

import nanpass
from nanpass import api

torch = need_module("torch")
nn = torch.nn


def training(kind):
    torch.manual_seed(0)
    layers = {
        "transformer": lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
        "convolution": lambda: nn.Sequential(nn.Conv1d(3, 3, 3, padding=1), nn.BatchNorm1d(3), nn.Dropout()),
        "lstm": lambda: nn.LSTM(4, 4, batch_first=True),
    }
    net = layers[kind]()
    optimizer = torch.optim.AdamW(net.parameters(), foreach=kind == "lstm", fused=kind == "convolution")

    def step(x):
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled=kind == "transformer"):
            loss = net(x)[0].float().square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 0.1)
        optimizer.step()
        return loss.detach()

    return net, step, torch.randn(2, 3, 4)


@pytest.mark.parametrize("kind", ["transformer", "convolution", "lstm"])
def test_training_is_bit_for_bit_as_without_nanpass(kind):
    def explained(step):
        return lambda x: torch.tensor(nanpass.torch.explain(step, x).outputs[0])

    ends = []
    for wrap in (lambda step: step, nanpass.torch.checked, explained):
        net, step, x = training(kind)
        ends.append([wrap(step)(x), wrap(step)(x), *net.state_dict().values(), torch.get_rng_state()])
    assert all(torch.equal(a, b) and torch.equal(a, c) for a, b, c in zip(*ends))


@pytest.mark.parametrize("kind", ["transformer", "convolution", "lstm"])
def test_the_replay_computes_the_real_runs_weights(kind):
    net, step, x = training(kind)
    report = nanpass.torch.explain(step, x)
    replayed = {array.tobytes() for array in api.trace(report.run).outputs}
    assert not report.findings
    assert all(tensor.numpy().tobytes() in replayed for tensor in net.state_dict().values())


@pytest.mark.parametrize("seed", range(30))
def test_views_and_writes_are_followed_as_eager_does(seed):
    """A planted NaN is an error exactly if eager leaves it in the result, and the replay has its values."""

    def f(x, y):
        choose = random.Random(seed)
        views = [x, y, torch.ones(4, 4).T]
        for _ in range(12):
            a, b, start = choose.choice(views), choose.choice(views), choose.randrange(2)
            rows, columns = map(min, a.shape, b.shape)
            action = choose.randrange(5)
            if action == 0:
                views.append(choose.choice([a.T, a[start % len(a) :: 2], a[:, -2:], a.flip(0)]))
            elif action == 1:
                a[:rows, :columns].add_(b[:rows, :columns].clone())
            elif action == 2:
                a[:rows, -columns:] = b[:rows, :columns] * 2
            elif action == 3:
                a[-1].fill_(start)
            else:
                a.diagonal().neg_()
        return views[-1].clone()

    def arguments():
        shared = torch.arange(32.0).reshape(4, 8)
        shared.view(-1)[seed] = torch.nan
        return shared[:, :4], shared[:, 3:7]

    report, real = nanpass.torch.explain(f, *arguments()), f(*arguments())
    np.testing.assert_array_equal(api.trace(report.run).outputs[0], real)
    assert all(finding.op == "argument" for finding in report.findings)
    in_result = any("result" in link.message for finding in report.findings for link in finding.chain)
    assert in_result == bool(real.isnan().any())


@pytest.mark.parametrize("raises", [False, True])
def test_explain_puts_back_the_arguments_and_the_module(raises):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.norm = nn.Linear(2, 2), nn.BatchNorm1d(2)
            self.register_buffer("count", torch.zeros(()))

        def forward(self, x, *, extra):
            self.count = self.count + 1
            extra["y"].unsqueeze_(0).add_(self.linear.bias)
            self.norm(self.linear(x.mul_(2))).sum().backward()
            self.linear.weight.data = torch.zeros(2, 2)
            if raises:
                raise KeyError("the user's own")

    net, x, y = Net(), torch.randn(3, 2), torch.ones(2)
    net.linear.bias.grad = grad = torch.ones(2)
    before, old_x = copy.deepcopy(net.state_dict()), x.clone()
    waiting = (x * (scale := torch.ones((), requires_grad=True))).sum()
    with pytest.raises(KeyError) if raises else torch.enable_grad():
        nanpass.torch.explain(net, x, extra={"y": y})
    assert all(torch.equal(value, before[name]) for name, value in net.state_dict().items())
    assert torch.equal(x, old_x) and torch.equal(y, torch.ones(2)) and not y.requires_grad
    assert net.linear.weight.grad is None and net.linear.bias.grad is grad and grad.tolist() == [1, 1]
    waiting.backward()
    assert scale.grad == x.sum() and "tolist" not in vars(torch.Tensor)


def test_a_report_does_not_change_with_the_users_tensors():
    x = torch.ones(2)
    report = nanpass.torch.explain(lambda x: (x, x.bfloat16()), x)
    x.fill_(torch.nan)
    assert [output.tolist() for output in report.outputs] == [[1, 1], [1, 1]]
    assert not api.trace(report.run).findings


@pytest.mark.parametrize("name", ["Bert", "GPT2", "T5Encoder"])
def test_a_hugging_face_model_as_it_loads(name):
    transformers = need_module("transformers")
    model_class = getattr(transformers, f"{name}Model")
    sizes = {"vocab_size": 16, "hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    model = model_class(model_class.config_class(**sizes)).eval()
    inputs = {"input_ids": torch.tensor([[1, 2, 3]]), "attention_mask": torch.tensor([[0, 1, 1]])}
    report = nanpass.torch.explain(model, **inputs)
    assert not report.fails("warning")
    np.testing.assert_array_equal(report.outputs[0], model(**inputs).last_hidden_state.detach())


def test_a_report_leaves_every_tensor_resizable():
    net, x = nn.Linear(2, 2).bfloat16(), torch.tensor([1, torch.nan]).bfloat16()
    made = []

    def step(x):
        made.extend([net(x), x * 2, torch.ones(2, dtype=torch.int64)])
        made[-3].sum().backward()
        return made

    with pytest.raises(nanpass.NanCheckError):
        nanpass.torch.checked(step)(x)
    nanpass.torch.explain(step, x).ranges()
    tensors = [x, *made, *net.parameters(), net.weight.grad]
    assert all(tensor.untyped_storage().resizable() for tensor in tensors)


@pytest.mark.parametrize("options", [{"foreach": True}, {"fused": True}, {"foreach": False}])
@pytest.mark.parametrize("kind", ["SGD", "AdamW", "Adagrad"])
def test_versions_are_bumped_as_without_nanpass(kind, options):
    def versions(wrap):
        net = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
        optimizer = getattr(torch.optim, kind)(net.parameters(), **options)

        def step():
            net(torch.eye(2)).sum().backward()
            nn.utils.clip_grad_norm_(net.parameters(), 1, foreach=True)
            optimizer.step()

        wrap(step)()
        state = [it for table in optimizer.state.values() for it in table.values() if torch.is_tensor(it)]
        return [it._version for it in (*net.parameters(), *net.buffers(), net[0].weight.grad, *state)]

    assert versions(nanpass.torch.checked) == versions(lambda step: step)
