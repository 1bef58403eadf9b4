"""`nanpass.torch` on a transformer's training step, and on a real model that overflows f16."""

from collections.abc import Callable, Iterator

import torch

import nanpass
from benchmarks.harness import Result, compare, seconds, summarise

LAYERS, WIDTH, HEADS, SEQUENCE, BATCH, VOCABULARY = 4, 256, 4, 128, 4, 1000
T5, PROMPT = "google/flan-t5-small", "translate English to German: How old are you?"


def training_step() -> Callable[[], object]:
    torch.manual_seed(0)
    layers = [
        torch.nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, batch_first=True) for _ in range(LAYERS)
    ]
    net = torch.nn.Sequential(
        torch.nn.Embedding(VOCABULARY, WIDTH), *layers, torch.nn.Linear(WIDTH, VOCABULARY)
    )
    optimizer = torch.optim.AdamW(net.parameters())
    tokens, labels = torch.randint(VOCABULARY, (2, BATCH, SEQUENCE))

    def step() -> object:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(net(tokens).flatten(0, 1), labels.flatten())
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def _training() -> Iterator[Result]:
    step = training_step()
    checked = nanpass.torch.checked(step)

    def detecting() -> None:
        with torch.autograd.set_detect_anomaly(True):
            step()

    def explained() -> None:
        assert not nanpass.torch.explain(step).findings

    yield compare(
        "`nanpass.torch.checked`, an AdamW step", "the plain step", checked, step, target=1.3, rounds=21
    )
    yield compare("`nanpass.torch.checked`, an AdamW step", "`detect_anomaly`", checked, detecting, target=1)
    yield compare(
        "`nanpass.torch.explain`, an AdamW step", "the plain step", explained, step, target=5, rounds=7
    )


def _flan_t5() -> Result:
    import transformers

    # Loading with `dtype=` would keep the layers that overflow in f32.
    model = transformers.T5EncoderModel.from_pretrained(T5).half()
    inputs = transformers.AutoTokenizer.from_pretrained(T5)(PROMPT, return_tensors="pt")

    def explained() -> None:
        first = nanpass.torch.explain(model, **inputs).findings[0]
        assert first.scope == "encoder.block.6.layer.1.DenseReluDense.wo", first

    model(**inputs)
    pairs = [(seconds(explained), seconds(lambda: model(**inputs))) for _ in range(3)]
    within_3_seconds = 3 / min(plain for _, plain in pairs)
    work = "`nanpass.torch.explain`, flan-t5-small's encoder in f16"
    return summarise(work, "the plain forward pass", pairs, target=max(10, within_3_seconds))


def results() -> Iterator[Result]:
    yield from _training()
    yield _flan_t5()
