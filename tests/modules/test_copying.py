"""The manual's models, and the host's layers in them, can be copied, pickled and averaged."""

import copy
import inspect
import io
import re
from pathlib import Path

import continual as co
import pytest
import pytorch_lightning as pl
import torch
from torch import nn
from torch.nn.utils.parametrizations import weight_norm

from co_nystrom import CoCausalConv, freeze
from co_nystrom.modules.copying import independent_copy
from stream_graphs import attentions, ours, run, same_answers, users
from zoo import C, shaken, window

LAYERS = (Path(__file__).parents[2] / "docs" / "layers.md").read_text("utf-8")
SHARED = None


def manuals():
    """The model on the page, built by the page's own code."""
    scope = {}
    exec(re.search(r"```python\n(.*?)\nclip = ", LAYERS, re.S)[1], scope)
    return co.Sequential(CoCausalConv(C, 3, 1), *scope["model"])


def hosted():
    return co.Sequential(
        co.Conv1d(C, C, 2),
        nn.BatchNorm1d(C),
        nn.PReLU(C),
        co.forward_stepping(nn.Conv1d(C, C, 1)),
        co.BroadcastReduce(co.AvgPool1d(2, stride=1), co.Constant(2.0), reduce="concat"),
        co.Broadcast(2),
        co.Parallel(co.MaxPool1d(2, stride=1), co.Multiply(3.0)),
        co.Reduce("mul"),
    )


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


@torch.no_grad()
def ruin(model):
    for weight in model.parameters():
        weight.fill_(torch.nan)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
@pytest.mark.parametrize("make", [manuals, hosted, ours, attentions, users])
def test_a_copy_goes_on_streaming_with_its_own_weights(make, duplicate):
    model, steps, clip = shaken(make()), torch.randn(16, 2, C), torch.randn(2, C, 4)
    for layer in model.modules():
        layer.use_kernel = False  # whose running sums a copy would rebuild
    for x in steps[:9]:
        model.forward_step(x)  # With gradients, which the host's state keeps.
    twin = duplicate(duplicate(model))
    expected = run(model, steps[9:])
    whole = model(clip) if make is not hosted else None
    ruin(model)
    assert same_answers(run(twin, steps[9:]), expected)
    assert whole is None or torch.equal(twin(clip), whole)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, saved_and_loaded])
def test_a_copy_keeps_its_call_mode_and_its_parts_can_be_called(duplicate):
    model, x = shaken(manuals()), torch.randn(2, C)
    model.call_mode = "forward_step"
    assert duplicate(model)(x).shape == (2, 5)
    residual = duplicate(model[3])
    assert residual(torch.randn(2, 16)).shape == (2, 16)
    assert freeze(residual, strict=True).forward_step(torch.randn(1, 16)).shape == (1, 16)


def test_a_frozen_model_with_torch_layers_is_pickled():
    frozen, x = freeze(shaken(manuals()), strict=True), torch.randn(1, C)
    frozen.forward_step(x)
    torch.testing.assert_close(saved_and_loaded(frozen).forward_step(x), frozen.forward_step(x))


def test_a_layer_that_is_there_twice_is_copied_once():
    layer = nn.PReLU()
    model = nn.ModuleList([layer, co.Sequential(layer, window(), layer)])
    for twin in (copy.deepcopy(model), saved_and_loaded(model)):
        assert twin[0] is twin[1][0] is twin[1][2] is not layer


def test_layers_that_the_host_alone_made_to_step_and_parametrized_ones_are_copied():
    hosts = inspect.unwrap(co.forward_stepping)
    layers = hosts(nn.PReLU(C)), co.forward_stepping(weight_norm(nn.Conv1d(C, C, 1)))
    model, x = co.Sequential(*layers), torch.randn(2, C)
    twin, expected = independent_copy(model), model.forward_step(x)
    ruin(model)
    assert torch.equal(twin.forward_step(x), expected)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: freeze(model, step_shape=[C])])
def test_a_function_is_copied_with_the_layers_that_it_holds(duplicate, monkeypatch):
    layers = nn.ModuleList(nn.Linear(C, C) for _ in range(4))
    inner, given, named, shared = layers
    gain = torch.rand(C)
    monkeypatch.setitem(globals(), "SHARED", shared)
    model = co.Lambda(lambda x, a=given, *, b=named: gain * SHARED(b(a(inner(x)))))
    twin, x = duplicate(model), torch.randn(1, C)
    expected = model.forward_step(x)
    ruin(layers)
    gain.zero_()
    torch.testing.assert_close(twin.forward_step(x), expected)


def test_a_torch_layers_hooks_run_once_in_every_call():
    model, clip = (
        co.Sequential(nn.Tanh(), co.Residual(co.continual(nn.ReLU()))),
        torch.rand(1, C, 3),
    )
    model[0].register_forward_hook(lambda layer, x, y: y / 2)
    steps = torch.stack([model.forward_step(x) for x in clip.unbind(2)], 2)
    for answer in (model(clip), model.forward_steps(clip), steps):
        torch.testing.assert_close(answer, clip.tanh())


class Learner(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.network, self.history = manuals(), []

    def training_step(self, clip):
        return self.network(clip).square().mean()

    def validation_step(self, clip):
        self.network.clean_state()
        torch.testing.assert_close(self.network.forward_steps(clip), self.network(clip))

    def on_train_batch_end(self, *args):
        self.history.append(nn.utils.parameters_to_vector(self.parameters()).detach())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.filterwarnings("ignore")
def test_lightning_averages_the_manuals_model():
    learner, clips = Learner(), list(torch.randn(3, 2, C, 10))
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    averaging = pl.callbacks.WeightAveraging()
    trainer = pl.Trainer(max_epochs=2, accelerator="cpu", callbacks=averaging, **quiet)
    trainer.fit(learner, loader(clips), loader(clips[:1]))
    weights = nn.utils.parameters_to_vector(learner.parameters())
    torch.testing.assert_close(weights, torch.stack(learner.history).mean(0))
    learner.eval().validation_step(clips[0])


def loader(clips):
    return torch.utils.data.DataLoader(clips, batch_size=None)
