"""Operation counts, against torch's own counter."""

import continual as co
import pytest
import torch
import torch.nn.functional as F
from ptflops import get_model_complexity_info

from abc_zoo import abc
from co_nystrom.modules.costs import count_work
from co_nystrom.modules.nystrom.landmarks import link
from recurrent_zoo import block
from zoo import ZOO, C, H, M, N, encoder, nystrom, window

D = C // H


def counted(call):
    return sum(count_work(call))


def torch_step(module):
    return counted(lambda: module._forward_step(torch.zeros(1, C)))


@pytest.mark.parametrize("name", ZOO)
def test_each_module_reports_its_cost_and_stays_as_it_was(name):
    module = ZOO[name]().train()
    cost = module.step_cost()
    assert module.training
    assert module.get_state() is None
    module.forward_step(module._like().new_zeros(3, C))
    assert 3 * cost.state_bytes == sum(tensor.nbytes for tensor in module.get_state())
    assert 0 <= cost.attention_operations <= cost.operations


@pytest.mark.parametrize("name", ["conv", "conv-grouped", "position", "window-retro"])
def test_counts_equal_torchs_where_both_do_the_same(name):
    assert ZOO[name]().step_cost().operations == torch_step(ZOO[name]())


def test_exact_attention():
    # The torch form also meets the leaving token, and masks it.
    for module, layers in ((window(), 1), (encoder(window(), 3), 3), (abc("window"), 1)):
        assert module.step_cost().operations == torch_step(module) - layers * 2 * C


class Pools:
    """Softmax pooling as the kernels do it, with a token in and a token out, in plain torch."""

    def __init__(self, width):
        self.weights, self.values = torch.zeros(H, N, M), torch.zeros(H, N, width)
        self.sums, self.steps = torch.zeros(H, M, width), 0

    def push(self, logits, value):
        place, self.steps = self.steps % N, self.steps + 1
        self.sums -= self.weights[:, place, :, None].bmm(self.values[:, place, None])
        self.sums += logits.exp().mT.bmm(value)
        self.weights[:, place], self.values[:, place] = logits.exp()[:, 0], value[:, 0]
        return self.sums / self.weights.sum(1)[..., None]


def nystrom_step(module):
    pools, marks = Pools(D), (module.query_landmarks, module.key_landmarks)
    inverse = link(*marks, 6, None)

    def step(x, q, k, v):
        slots = pools.push(k.bmm(marks[0].mT) / D**0.5, v)
        return (q.bmm(marks[1].mT) / D**0.5).softmax(2).bmm(inverse).bmm(slots)

    return step


def abc_step(module):
    pools = Pools(2 * D)

    def step(x, q, k, v):
        logits = F.linear(x, module.control.weight).view(H, 1, M)
        keys, values = pools.push(logits, torch.cat([k, v], 2)).chunk(2, 2)
        return (q.bmm(keys.mT) / D**0.5).softmax(2).bmm(values)

    return step


@pytest.mark.parametrize(
    ("build", "heads"), [(lambda: nystrom("fixed"), nystrom_step), (lambda: abc(n=N), abc_step)]
)
def test_counts_equal_torchs_on_the_same_step_written_out(build, heads):
    module = build().requires_grad_(False)
    attend, outputs = heads(module), []

    def step(x):
        qkv = F.linear(x, module.in_proj_weight, module.in_proj_bias).view(3, H, 1, D)
        outputs.append(module.out_proj(attend(x, *qkv).view(1, C)))

    for x in torch.randn(2 * N, 1, C):
        work = count_work(lambda x=x: step(x))
        torch.testing.assert_close(outputs[-1], module.forward_step(x), atol=1e-4, rtol=1e-4)
    assert module.step_cost()[:2] == (sum(work), work.attention)


def test_continual_landmarks_add_an_inverse_and_a_pass_over_the_window_per_segment():
    marks, keys = torch.randn(H, M, D), torch.randn(H, N, D)
    renewal = counted(lambda: (link(marks, marks, 6, None), (marks[:, :1] @ keys.mT) @ keys))
    fixed = nystrom("fixed").step_cost().operations
    assert nystrom().step_cost().operations == round(fixed + renewal * M / N)


@pytest.mark.parametrize("variant", ["gru", "no-rnn"])
def test_a_recurrent_blocks_weights_are_met_as_often_as_in_a_long_clip(variant):
    module = block(variant, length=32)
    cost, clip = module.step_cost(), count_work(lambda: module(torch.zeros(1, C, 320)))
    assert cost.operations - cost.attention_operations == pytest.approx(clip.weights / 320, 0.03)


def test_ptflops():
    model = co.Sequential(co.Linear(C, C, False, channel_dim=1), nystrom("fixed"), block())
    with co.call_mode("forward_step"):
        total, _ = get_model_complexity_info(model, (C,), False, as_strings=False)
    assert total == C * C + sum(module.step_cost().operations for module in list(model)[1:])
