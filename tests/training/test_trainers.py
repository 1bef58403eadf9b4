"""`watch` around the loops of Hugging Face's Trainer, Lightning and accelerate."""

import warnings
from contextlib import nullcontext

import pytest
from support import need_module

import nanpass

torch = need_module("torch")
nn, watch = torch.nn, nanpass.torch.watch

BAD = 5  # the second micro-batch of step 2


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(2, 4), nn.Dropout(0.1), nn.Linear(4, 1))

    def forward(self, x):
        return {"loss": self.layers(x.log()).float().square().mean()}


def data(bad):
    return [{"x": torch.full((2,), -1.0 if number == bad else 2.0 + number)} for number in range(8)]


def with_trainer(net, bad, folder):
    transformers = need_module("transformers")
    need_module("accelerate")
    options = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 2, "num_train_epochs": 1}
    options |= {"logging_steps": 1, "save_steps": 2, "use_cpu": True, "report_to": [], "disable_tqdm": True}
    trainer = transformers.Trainer(
        net, transformers.TrainingArguments(folder, **options), train_dataset=data(bad)
    )
    trainer._get_train_sampler = lambda *_: None
    trainer.train()


def with_lightning(net, bad, folder):
    lightning = need_module("lightning")

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = net

        def training_step(self, batch):
            self.log("loss", loss := self.net(**batch)["loss"], prog_bar=True)
            return loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    options = {"accumulate_grad_batches": 2, "gradient_clip_val": 1.0, "max_epochs": 1, "accelerator": "cpu"}
    lightning.Trainer(default_root_dir=folder, **options).fit(
        Module(), torch.utils.data.DataLoader(data(bad))
    )


def with_accelerate(net, bad, folder):
    accelerator = need_module("accelerate").Accelerator(cpu=True, gradient_accumulation_steps=2)
    loader = torch.utils.data.DataLoader(data(bad))
    net, optimizer, loader = accelerator.prepare(net, torch.optim.AdamW(net.parameters()), loader)
    for batch in loader:
        with accelerator.accumulate(net):
            accelerator.backward(net(**batch)["loss"])
            optimizer.step()
            optimizer.zero_grad()


@pytest.mark.parametrize("loop", [with_trainer, with_lightning, with_accelerate])
def test_a_loop_trains_as_it_would_and_its_bad_step_is_named(loop, tmp_path):
    def run(bad, around):
        net = Net()
        with warnings.catch_warnings(record=True) as warned, around:
            warnings.simplefilter("always")
            loop(net, bad, tmp_path)
        return net.state_dict(), [
            str(each.message)
            for each in warned
            if "nanpass" in each.filename or "skipped" in str(each.message)
        ]

    torch.testing.assert_close(run(None, watch())[0], run(None, nullcontext())[0], rtol=0, atol=0)
    with pytest.raises(nanpass.NanCheckError) as raised:
        run(BAD, watch())
    report = raised.value.report
    assert (report.step, report.findings[0].message) == (2, "log(-1) is NaN")
    assert report.findings[0].source_places[0].file == __file__
    weights, (warning,) = run(BAD, watch(on_error="skip"))
    assert "step 2" in warning and all(weight.isfinite().all() for weight in weights.values())
