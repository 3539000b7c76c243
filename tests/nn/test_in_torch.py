"""The drop-ins inside torch's layers, under autocast and compiled."""

import copy
import pickle

import continual as co
import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from co_nystrom import CoWindowAttention, controls
from co_nystrom.nn import ABCAttention, NSAttention, NystromAttention, swap_attention
from co_nystrom.testing.compare import require_close
from zoo import C, H, M, N, shaken

T = 10
PADDING = torch.arange(T) >= torch.tensor([[8], [6]])
CAUSAL = nn.Transformer.generate_square_subsequent_mask(T)


def encoder_layer(**options):
    return shaken(nn.TransformerEncoderLayer(C, H, 12, 0.0, batch_first=True, **options))


def decoder_layer():
    return shaken(nn.TransformerDecoderLayer(C, H, 12, 0.0, batch_first=True))


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fused_path_does_not_bypass_a_drop_in(make, norm_first):
    layer, x = encoder_layer(norm_first=norm_first), torch.randn(2, T, C)
    exact = layer(x)
    trained = swap_attention(layer, make()).train()(x)
    assert (trained - exact).abs().max() > 1e-2
    with torch.no_grad():
        require_close(layer.eval()(x), trained, "inference")


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("by_hand", [False, True])
def test_nested_tensors_do_not_bypass_a_drop_in(make, by_hand):
    encoder, x = nn.TransformerEncoder(encoder_layer(), 2), torch.randn(2, T, C)
    if by_hand:
        for layer in encoder.layers:
            layer.self_attn = make()
    else:
        swap_attention(encoder, make())
    assert encoder.use_nested_tensor == by_hand
    trained = encoder.train()(x, src_key_padding_mask=PADDING)
    with torch.no_grad():
        inferred = encoder.eval()(x, src_key_padding_mask=PADDING)
    require_close(inferred[~PADDING], trained[~PADDING], "inference")


def test_a_decoder_trains_on_whole_targets(attention):
    layer, target, memory = swap_attention(decoder_layer(), attention), *torch.randn(2, 2, T, C)
    whole = layer(target, memory, CAUSAL, memory_key_padding_mask=PADDING)
    for t in (1, 4):
        prefix = layer(target[:, :t], memory, CAUSAL[:t, :t], memory_key_padding_mask=PADDING)
        require_close(prefix, whole[:, :t], f"the first {t}")
    (whole * torch.randn_like(whole)).sum().backward()
    assert all(p.grad.isfinite().all() and p.grad.any() for p in layer.parameters())


def test_autocast_stays_near_float32(attention):
    layer, target, memory = swap_attention(decoder_layer(), attention), *torch.randn(2, 2, T, C)

    def run():
        both_ways = attention(memory, memory, memory, PADDING)[0]
        return both_ways, layer(target, both_ways, CAUSAL, memory_key_padding_mask=PADDING)

    with torch.autocast("cpu", torch.bfloat16):
        halves = run()
    assert halves[0].dtype == torch.bfloat16
    for half, full in zip(halves, run(), strict=True):
        require_close(half, full, "autocast", 3e-2)
    halves[1].square().sum().backward()
    assert all(p.grad.isfinite().all() for p in layer.parameters())


def test_bfloat16_weights_work(make):
    attention, x = make(), torch.randn(2, T, C)
    expected, half = attention(x, x, x, is_causal=True)[0], x.bfloat16()
    require_close(attention.bfloat16()(half, half, half, is_causal=True)[0], expected, "out", 3e-2)


@pytest.mark.parametrize(
    "build",
    [
        lambda: NystromAttention(C, H, N, M, pinv_iterations=1),
        lambda: ABCAttention(C, H, M),
        lambda: NSAttention(C, H, N),
    ],
    ids=["nystrom", "abc", "ns"],
)
def test_it_compiles_to_one_graph(build):
    attention = shaken(build())
    layer, target, memory = swap_attention(decoder_layer(), attention), *torch.randn(2, 2, T, C)

    def run(target, memory):
        memory = attention(memory, memory, memory, PADDING)[0]
        return layer(target, memory, CAUSAL, memory_key_padding_mask=PADDING)

    torch.compiler.reset()
    results = []
    for function in (run, torch.compile(run, backend="aot_eager", fullgraph=True)):
        out = function(target, memory)
        results.append((out, *torch.autograd.grad(out.sin().sum(), attention.in_proj_weight)))
    for eager, compiled in zip(*results, strict=True):
        require_close(compiled, eager, "compiled")


@pytest.mark.parametrize("causal", [False, True])
def test_a_compiled_drop_in_takes_a_second_length(causal):
    attention = shaken(NystromAttention(C, H, N, M, pinv_iterations=1, newton_schulz=1))
    torch.compiler.reset()
    compiled = torch.compile(attention, backend="eager", fullgraph=True)
    for x in (torch.randn(2, T, C), torch.randn(2, T + 3, C)):
        require_close(*(f(x, x, x, is_causal=causal)[0] for f in (compiled, attention)), "outputs")


def test_a_compiled_call_still_refuses_another_mask():
    attention, x = NSAttention(C, H, newton_schulz=0), torch.randn(2, T, C)
    compiled = torch.compile(attention, backend="aot_eager", fullgraph=True)
    with pytest.raises(RuntimeError, match="the causal mask"):
        compiled(x, x, x, attn_mask=CAUSAL.T)


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize(
    "options", [{"batch_first": True}, {"bias": False, "dtype": torch.float64}]
)
def test_swapping_in_exact_attention_changes_nothing(options):
    model = shaken(nn.Transformer(C, H, 2, 2, 12, **options))
    model.encoder.layers[0].self_attn.in_proj_weight.requires_grad_(False)
    source, target = torch.randn(2, T, T, C, dtype=options.get("dtype"))
    expected, parameters = (
        model(source, target, tgt_mask=CAUSAL.isinf()),
        dict(model.named_parameters()),
    )

    assert swap_attention(model, NSAttention(C, H, newton_schulz=0)) is model
    swapped = [part for part in model.modules() if isinstance(part, NSAttention)]
    assert [(part.dropout, part.training) for part in swapped] == [(0.1, False)] * 6
    assert dict(model.named_parameters()).keys() == parameters.keys()
    assert all(parameters[name] is own for name, own in model.named_parameters())
    require_close(model(source, target, tgt_mask=CAUSAL.isinf()), expected, "outputs")


def test_each_layer_gets_a_control_of_its_own_until_it_is_shared():
    template = ABCAttention(C, H, M)
    layer = swap_attention(decoder_layer(), template)
    assert len({template.control, layer.self_attn.control, layer.multihead_attn.control}) == 3
    assert controls.share(layer) is layer.multihead_attn.control


def test_a_decoders_cross_attention_gets_no_convolution():
    layer = swap_attention(decoder_layer(), NystromAttention(C, H, N, M, conv_kernel_size=3))
    assert [name for name in layer.state_dict() if "conv" in name] == ["self_attn.conv_weight"]
    assert layer(*torch.randn(2, 2, T, C), CAUSAL).isfinite().all()


def test_an_attention_that_is_used_twice_stays_one():
    model = swap_attention(nn.ModuleList([nn.MultiheadAttention(C, H)] * 2), NSAttention(C, H))
    assert isinstance(model[0], NSAttention)
    assert model[0] is model[1]


def test_a_refusal_names_every_part_and_changes_nothing():
    class Rotary(nn.MultiheadAttention):
        def forward(self, x):
            return super().forward(x.flip(0), x, x)

    parts = {
        "fine": nn.MultiheadAttention(C, H),
        "heads": nn.MultiheadAttention(C, 4),
        "widths": nn.MultiheadAttention(C, H, kdim=3, add_zero_attn=True),
        "pruned": prune.identity(nn.MultiheadAttention(C, H), "in_proj_weight"),
        "subclass": Rotary(C, H),
        "streaming": co.SingleOutputMultiheadAttention(C, H, sequence_len=N),
    }
    model = nn.ModuleDict(parts)
    with pytest.raises(ValueError, match="`add_zero_attn` and `kdim`") as caught:
        swap_attention(model, NSAttention(C, H))
    assert [name for name in parts if repr(name) not in str(caught.value)] == ["fine"]
    assert dict(model.items()) == parts


def test_swapping_needs_a_drop_in_and_something_to_replace():
    with pytest.raises(TypeError, match=r"from co_nystrom\.nn"):
        swap_attention(encoder_layer(), CoWindowAttention(C, H, N))
    with pytest.raises(ValueError, match="found none"):
        swap_attention(nn.Linear(C, C), NSAttention(C, H))


def test_a_swapped_model_survives_a_copy_and_a_pickle(make):
    layer, x = swap_attention(encoder_layer(), make()), torch.randn(2, T, C)
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert torch.equal(twin(x), layer(x))
