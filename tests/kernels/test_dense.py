"""The token-wise kernels against torch, at widths on both sides of every vector's edge."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from co_nystrom.kernels import dense
from co_nystrom.kernels.plan import Plan
from co_nystrom.kernels.runner import Runner

WIDTHS = [1, 3, 4, 8, 12, 15, 16, 17, 28, 60]


def run(operation, *args):
    plan = Plan(1, 1)
    plan.native(operation, *(x.numpy() if torch.is_tensor(x) else x for x in args))
    Runner(plan).run()


def fenced(rows, width):
    """An output of NaN, and the NaN behind it, which no kernel may touch."""
    memory = torch.full((rows * width + 32,), torch.nan)
    return memory[:-32].view(rows, width), memory[-32:]


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("outputs", [1, 4, 19])
def test_linear_gives_the_same_in_both_directions(width, outputs):
    x, weight, bias = torch.randn(3, width), torch.randn(outputs, width), torch.randn(outputs)
    (first, fence), (second, _), turn = fenced(3, outputs), fenced(3, outputs), np.zeros(1, bool)
    run(dense.linear, first, x, weight, bias, turn)
    run(dense.linear, second, x, weight, bias, turn)
    torch.testing.assert_close(first, F.linear(x, weight, bias))
    assert torch.equal(first, second)
    assert fence.isnan().all()


@pytest.mark.parametrize("width", WIDTHS)
def test_layer_norm(width):
    x, (weight, bias) = torch.randn(3, width) + 1000, torch.randn(2, width)
    out, fence = fenced(3, width)
    run(dense.layer_norm, out, x, weight, bias, 1e-5)
    expected = F.layer_norm(x.double(), (width,), weight.double(), bias.double())
    torch.testing.assert_close(out, expected.float())
    assert fence.isnan().all()


@pytest.mark.parametrize("name", ["relu", "gelu"])
def test_activations(name):
    x = torch.cat([torch.linspace(-20, 20, 1001), torch.tensor([-1e30, 1e30, torch.nan])])[None]
    expected = getattr(F, name)(x.double()).float()
    run(getattr(dense, name), x)
    torch.testing.assert_close(x, expected, atol=1e-6, rtol=1e-6, equal_nan=True)


def test_a_plan_refuses_an_array_that_a_kernel_would_misread():
    with pytest.raises(TypeError, match="contiguous"):
        run(dense.relu, torch.randn(4, 6)[:, ::2])
