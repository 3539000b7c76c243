"""What a call means does not depend on how its tensors reach the drop-in."""

import io

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

from abc_zoo import POOLED, SCHEDULED
from co_nystrom.nn import ABCAttention, NSAttention, NystromAttention, swap_attention
from co_nystrom.testing.compare import require_close
from zoo import C, H, M, N, shaken

pytestmark = pytest.mark.filterwarnings("ignore")

T = 10
PADDING = torch.arange(T) >= torch.tensor([[8], [6]])
AGE = torch.arange(T)[:, None] - torch.arange(T)
NOTHING, CAUSAL, BAND = torch.zeros(T, T), AGE < 0, (AGE < 0) | (AGE >= N)


def with_backward_hook(attention, x):
    attention.register_full_backward_hook(lambda *_: None)
    return attention(x, x, x, PADDING)[0]


def with_copying_hook(attention, x):
    """As offloading, `DataParallel` and sharded mixed precision hand their inputs on."""
    attention.register_forward_pre_hook(lambda _, inputs: tuple(x.clone() for x in inputs))
    return attention(x, x, x, PADDING)[0]


def with_checkpoint(attention, x):
    return checkpoint(lambda *given: attention(*given, PADDING)[0], x, x, x, use_reentrant=True)


def with_vmap(attention, x):
    padding = torch.where(PADDING, -torch.inf, 0.0)
    return torch.vmap(attention)(x, x, x, padding)[0]


def with_trace(attention, x):
    return torch.jit.trace(lambda x: attention(x, x * 1, x, PADDING)[0], x, check_trace=False)(x)


@pytest.mark.parametrize(
    "wrapped", [with_backward_hook, with_copying_hook, with_checkpoint, with_vmap, with_trace]
)
def test_self_attention_stays_so_in_a_wrapper(make, wrapped):
    attention = make(newton_schulz=1).requires_grad_(False)
    x = torch.randn(2, T, C).masked_fill(PADDING[..., None], torch.nan).requires_grad_()
    expected = attention(x, x, x, PADDING)[0]
    (gradient,) = torch.autograd.grad(expected.sin().sum(), x)
    out = wrapped(attention, x)
    out.sin().sum().backward()
    require_close(out, expected, "outputs")
    require_close(x.grad, gradient, "gradients")


def test_one_graph_serves_each_kind_of_call():
    attention, (x, other) = shaken(NSAttention(C, H, N)), torch.randn(2, 2, T, C)
    torch.compiler.reset()
    compiled = torch.compile(attention, backend="eager", fullgraph=True)
    for query, mask in ((x.clone(), NOTHING.bool()), (other, NOTHING.bool()), (x.clone(), BAND)):
        results = [f(query, x, x, None, True, mask) for f in (compiled, attention)]
        for ours, plain in zip(*results, strict=True):
            require_close(ours, plain, "compiled")


def test_a_graph_refuses_a_kind_of_call_that_the_module_lacks():
    attention = shaken(NystromAttention(C, H, None, M, pinv_iterations=1, conv_kernel_size=3))
    x, other = torch.randn(2, 2, T, C)
    torch.compiler.reset()
    compiled = torch.compile(attention, backend="eager", fullgraph=True)
    require_close(compiled(x.clone(), x, x)[0], attention(x, x, x)[0], "self-attention")
    with pytest.raises(RuntimeError, match="in cross-attention"):
        compiled(other, x, x)


def test_a_drop_in_is_traced_as_torchs_attention_is(make):
    attention, (x, other) = make(), torch.randn(2, 2, T, C)
    traced = torch.jit.trace(attention, (x, x, x))
    require_close(traced(other, other, other)[0], attention(other, other, other)[0], "outputs")


def test_a_saved_trace_still_checks_its_mask():
    attention, x = shaken(NSAttention(C, H, N)).requires_grad_(False), torch.randn(2, T, C)
    traced = torch.jit.trace(lambda x, mask: attention(x, x, x, attn_mask=mask)[0], (x, CAUSAL))
    file = io.BytesIO()
    torch.jit.save(traced, file)
    traced = torch.jit.load(io.BytesIO(file.getvalue()))
    require_close(traced(x, NOTHING.bool()), attention(x, x, x)[0], "no mask")
    with pytest.raises(torch.jit.Error, match="the causal mask"):
        traced(x, CAUSAL.T)


def test_the_keyword_states_the_kind_of_call():
    free, x = shaken(NSAttention(C, H)), torch.randn(2, T, C)
    near, own, cross = x + 1e-6, *(NSAttention(C, H, self_attention=s) for s in (True, False))
    for stated in (own, cross):
        stated.load_state_dict(free.state_dict())
    require_close(own(near, x, x)[0], free(x, x, x)[0], "self-attention")
    require_close(cross(x, x, x)[0], free(near, x, x)[0], "cross-attention")
    assert (own(x, x, x)[0] - cross(x, x, x)[0]).abs().max() > 1e-2


def test_a_swap_states_the_kind_of_call_where_it_is_known():
    class Other(nn.TransformerEncoderLayer):
        def forward(self, x, memory):
            return self.self_attn(x, memory, memory)

    model = nn.ModuleList([nn.TransformerDecoderLayer(C, H, 12), Other(C, H, 12)])
    swapped = [
        x for x in swap_attention(model, NSAttention(C, H)).modules() if x.__class__ is NSAttention
    ]
    assert [part.self_attention for part in swapped] == [True, False, None]


@pytest.mark.parametrize("newton_schulz", [0, 1, 6])
@pytest.mark.parametrize("name", ["nystrom", "ns", "ns-window", *POOLED, *SCHEDULED])
def test_a_prefix_alone_gets_the_outputs_that_it_has_within_the_whole(name, newton_schulz):
    options = {"newton_schulz": newton_schulz, "dtype": torch.float64}
    if name == "nystrom":
        attention = NystromAttention(C, H, N, M, conv_kernel_size=3, **options)
    elif name.startswith("ns"):
        attention = NSAttention(C, H, N if name == "ns-window" else None, **options)
    else:
        attention = ABCAttention(C, H, M, control=(POOLED | SCHEDULED)[name](), **options)
    x, mask = torch.randn(2, T, C, dtype=torch.float64), CAUSAL
    whole = shaken(attention)(x, x, x, attn_mask=mask)[0]
    for t in (1, 2, N + 1):
        part = attention(*[x[:, :t]] * 3, attn_mask=mask[:t, :t])[0]
        require_close(part, whole[:, :t], f"the first {t}", 1e-6)


def test_causal_nystrom_needs_a_window():
    x = torch.randn(2, T, C)
    with pytest.raises(ValueError, match="`sequence_len` for a causal call"):
        NystromAttention(C, H, num_landmarks=M)(x, x, x, is_causal=True)


@pytest.mark.parametrize(("queries", "keys"), [(T, T), (4, T), (1, T), (T, 1), (1, 1)])
def test_a_mask_that_hides_nothing_is_no_mask(attention, queries, keys):
    source = torch.randn(2, keys, C)
    query = source if queries == keys else torch.randn(2, queries, C)
    for mask in (NOTHING[:queries, :keys], NOTHING[:queries, :keys].bool().expand(2 * H, -1, -1)):
        masked = attention(query, source, source, attn_mask=mask)[0]
        require_close(masked, attention(query, source, source)[0], "outputs")


def test_the_band_of_its_own_window_means_is_causal():
    exact, x = shaken(nn.MultiheadAttention(C, H, batch_first=True)), torch.randn(2, T, C)
    expected = exact(x, x, x, attn_mask=BAND)[0]
    for template in (
        NSAttention(C, H, N, newton_schulz=0),
        ABCAttention(C, H, N, control="window"),
    ):
        require_close(swap_attention(exact, template)(x, x, x, attn_mask=BAND)[0], expected, "out")
    with pytest.raises(ValueError, match=f"window of {N + 1} tokens"):
        NSAttention(C, H, N + 1)(x, x, x, attn_mask=BAND)


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize("average", [True, False])
def test_results_are_contiguous(make, batch_first, average):
    x = torch.randn(3, T, C)
    results = make(batch_first=batch_first)(x, x, x, None, True, None, average)
    assert all(result.is_contiguous() for result in results)


def test_fx_records_a_drop_in_whole(make):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.attention = make()

        def forward(self, x, padding):
            return self.attention(x, x, x, key_padding_mask=padding)[0]

    model, x = Model(), torch.randn(2, T, C)
    assert torch.equal(torch.fx.symbolic_trace(model)(x, PADDING), model(x, PADDING))


def test_a_swap_keeps_the_hooks_and_their_handles():
    exact, x, seen = shaken(nn.MultiheadAttention(C, H)), torch.randn(T, C), []
    plain = exact(x, x, x)[0]
    handle = exact.register_forward_hook(lambda m, a, k, out: (2 * out[0], None), with_kwargs=True)
    exact.register_full_backward_hook(lambda *_: seen.append(True))
    attention = swap_attention(exact, NSAttention(C, H, newton_schulz=0))
    out = attention(x.requires_grad_(), x, x)[0]
    out.sum().backward()
    require_close(out, 2 * plain, "with the hook")
    assert seen == [True]
    handle.remove()
    require_close(attention(x, x, x)[0], plain, "without it")


@pytest.mark.parametrize(
    "alter",
    [
        lambda m: prune.identity(m, "in_proj_bias"),
        lambda m: prune.identity(m.out_proj, "bias"),
        lambda m: parametrizations.weight_norm(m, "in_proj_weight"),
        lambda m: parametrizations.orthogonal(m.out_proj),
        lambda m: m.out_proj.register_forward_hook(lambda *_: None),
        lambda m: m.register_load_state_dict_pre_hook(lambda *_: None),
    ],
)
def test_a_swap_refuses_what_it_would_lose(alter):
    layer = nn.TransformerEncoderLayer(C, H, 12)
    alter(layer.self_attn)
    with pytest.raises(ValueError, match=r"'self_attn'.*(pruned|hook)"):
        swap_attention(layer, NSAttention(C, H))


def test_a_pruned_control_follows_its_weights():
    attention, x = shaken(ABCAttention(C, H, M, control="linformer")), torch.randn(2, T, C)
    expected = attention(x, x, x)[0]
    weight = attention.control.weight.detach().clone()
    attention.control.reset_parameters()
    prune.identity(attention.control, "weight")
    attention.control.weight_orig.data = weight
    require_close(attention(x, x, x)[0], expected, "outputs")
