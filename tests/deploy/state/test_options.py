"""A state file loads into the models that compute the same function, and into no other."""

from functools import partial

import continual as co
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from abc_zoo import abc
from co_nystrom import controls, freeze, load_state, save_state
from co_nystrom.deploy.state import options
from co_nystrom.deploy.state.file import StateFileError
from recurrent_zoo import block
from user_modules import Smoother
from zoo import C, H, encoder, window


class Leak(nn.Module):
    """A user's layer, with an option under another name, a counter and a record."""

    def __init__(self, rate, calls=0):
        super().__init__()
        self.keep, self.calls, self.widths = 1 - rate, calls, []

    def forward(self, x):
        self._count(x)
        return self.keep * x

    def _count(self, x):
        self.calls += 1
        self.widths.append(x.shape[1])


class Scale:
    def __init__(self, factor):
        self._factor = factor

    def __call__(self, x):
        return self._factor * x


def scaling(factor):
    return lambda x: factor * x


def with_eps(eps):
    model = encoder(window())
    model.layers[1].norm2.eps = eps
    return model


def repeated(last):
    layers = [nn.ReLU(), nn.Tanh()]
    return co.Sequential(*layers, layers[last])


def hosts_encoder(**given):
    return co.TransformerEncoder(
        co.TransformerEncoderLayerFactory(C, H, sequence_len=4, **given), 2
    )


# How to build a model from a value, two values, and what the refusal says.
OTHER = {
    "activation": (lambda x: encoder(window(), activation=x), "gelu", "relu", "gelu there"),
    "function": (lambda x: encoder(window(), activation=x), "gelu", torch.tanh, "tanh here"),
    "layer": (lambda x: encoder(window(), activation=nn.ELU(x)), 1.0, 0.5, "alpha 1.0 there"),
    "norm_first": (lambda x: encoder(window(), norm_first=x), True, False, "norm_first True"),
    "eps": (with_eps, 1e-5, 1e-3, "'1.layers.1.norm2' has eps 1e-05 there, and 0.001 here"),
    "slope": (nn.LeakyReLU, 0.1, 0.2, "negative_slope 0.1"),
    "gelu": (nn.GELU, "none", "tanh", "approximate none"),
    "infinite": (lambda x: nn.Hardtanh(0, x), torch.inf, 6, "max_val inf"),
    "groups": (lambda x: nn.GroupNorm(x, C), 2, 4, "num_groups 2"),
    "axis": (lambda x: co.forward_stepping(nn.Softmax(1), x), 2, 0, "time axis 2"),
    "control": (lambda x: abc(controls.MLPControl(x)), "exp", "relu", "activation exp"),
    "positions": (lambda x: abc(controls.GlobalControl(x)), [1, 2, 3], [1, 2, 4], "positions"),
    "reduce": (lambda x: co.Residual(window(), reduce=x), "sum", "mul", "reduce_mul here"),
    "fill": (lambda x: co.Delay(2, x), "zeros", "replicate", "clone here"),
    "rnn": (lambda x: co.RNN(C, C, nonlinearity=x), "tanh", "relu", "nonlinearity tanh"),
    "host": (lambda x: hosts_encoder(layer_norm_eps=x), 1e-5, 1e-2, "eps"),
    "container": (lambda x: x(window(), window()), co.Sequential, co.BroadcastReduce, "container"),
    "order": (repeated, 0, 1, "order"),
    "named": (co.Lambda, torch.relu, torch.tanh, "fn relu there, and tanh here"),
    "partial": (lambda x: co.Lambda(partial(F.elu, alpha=x)), 1.5, 2, r"elu\(alpha=1.5\)"),
    "factor": (co.Multiply, 2, 3, "factor=2"),
    "tensor": (co.Add, torch.ones(C, 1), torch.zeros(C, 1), "constant=tensor"),
    "constant": (co.Constant, 2, 3, "constant=2"),
    "operator": (co.Lambda, lambda x: x + 1, lambda x: x - 1, "with code"),
    "number": (co.Lambda, lambda x: x + 1, lambda x: x + 2, "with code"),
    "method": (co.Lambda, lambda x: x.sin(), lambda x: x.cos(), "with code"),
    "closure": (lambda x: co.Lambda(scaling(x)), 2, 3, "factor=2"),
    "object": (lambda x: co.Lambda(Scale(x)), 2, 3, r"Scale\(factor=2\)"),
    "user": (lambda x: co.Lambda(Leak(x)), 0.5, 0.25, "keep 0.5"),
}
SAME = {
    "dropout": (lambda x: encoder(window(dropout=x), dropout=x), 0.0, 0.5),
    "block": (lambda x: block(dropout=x), 0.0, 0.5),
    "rate": (nn.Dropout, 0.1, 0.5),
    "host": (lambda x: hosts_encoder(dropout=x), 0.0, 0.5),
    "momentum": (lambda x: nn.BatchNorm1d(C, momentum=x), 0.1, None),
    "inplace": (nn.ReLU, False, True),
    "spelling": (lambda x: encoder(window(), activation=x), "relu", F.relu),
    "relu": (co.Lambda, torch.relu, F.relu),
    "whole": (co.Multiply, 2, 2.0),
    "nan": (lambda x: nn.Threshold(0, x), torch.nan, torch.nan),
    "sparse": (co.Multiply, torch.eye(2).to_sparse(), torch.eye(2).to_sparse()),
    "lambda": (co.Lambda, lambda x: 2 * x.sin(), lambda tokens: 2 * tokens.sin()),
}


def built(make, value):
    torch.manual_seed(0)
    return co.Sequential(window(), make(value)).eval()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "feed.state"


@pytest.mark.parametrize("name", OTHER)
def test_another_function_is_refused(name, path):
    make, saved, other, message = OTHER[name]
    save_state(built(make, saved), path)
    assert load_state(built(make, saved), path) == {}
    with pytest.raises(StateFileError, match=f"is from another model: .*{message}"):
        load_state(built(make, other), path, allow_changed_weights=True)


@pytest.mark.parametrize("name", SAME)
def test_the_same_function_is_accepted(name, path):
    make, saved, other = SAME[name]
    save_state(built(make, saved), path)
    assert load_state(built(make, other), path) == {}


def test_what_use_leaves_in_a_model_is_no_option(path):
    def make(seen):
        def watch(x):
            nonlocal calls
            calls += 1
            seen.append(len(x))
            return x

        calls = 0
        layers = co.Lambda(Leak(0.5)), co.Lambda(watch), Smoother(C), nn.GELU(), encoder(window())
        return co.Sequential(*layers)

    model = built(make, [])
    model[1][3].register_forward_hook(lambda layer, x, y: setattr(layer, "mean", y.mean().item()))
    model[0].use_kernel = False
    model.forward_steps(torch.randn(1, C, 5))
    repr(model)  # It gives the layer in a Lambda a name.
    model.call_mode = "forward_step"
    save_state(model, path)
    for other in (built(make, []).train(), freeze(built(make, []))):
        load_state(other, path)
        x = torch.randn(1, C)
        torch.testing.assert_close(other.forward_step(x), model.forward_step(x, False))


def test_another_python_passes_over_the_code_of_a_lambda(path, monkeypatch):
    save_state(built(co.Lambda, lambda x: x + 1), path)
    monkeypatch.setattr(options, "_PYTHON", "Python 4.0")
    monkeypatch.setattr(options, "_code", lambda function: "other")
    assert load_state(built(co.Lambda, lambda x: x + 1), path) == {}
    with pytest.raises(StateFileError, match="fn <lambda> there, and relu here"):
        load_state(built(co.Lambda, torch.relu), path)
