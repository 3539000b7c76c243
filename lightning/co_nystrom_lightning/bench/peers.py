"""What a user would run in our place. Each is exact attention with a given module's weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import continual as co
import torch
import torch.nn.functional as F
from torch import Tensor

from co_nystrom import CoWindowAttention

Step = Callable[[Tensor], Tensor | None]


def _heads(like: CoWindowAttention, clip: Tensor) -> Tensor:
    """q, k and v of a `(B, C, T)` clip: `(3, B, H, T, d)`."""
    qkv = F.linear(clip.mT, like.in_proj_weight, like.in_proj_bias)
    return qkv.unflatten(2, (3, like.num_heads, -1)).permute(2, 0, 3, 1, 4)


def ring(like: CoWindowAttention, history: Tensor) -> Step:
    """A preallocated ring of keys and values, full of `history`, under torch's fused attention."""
    size, place = like.sequence_len, 0
    cache = _heads(like, history[:, :, -size:])[1:].contiguous()
    keys, values = cache
    in_weight, in_bias = like.in_proj_weight, like.in_proj_bias
    out_weight, out_bias = like.out_proj.weight, like.out_proj.bias
    shape = (len(history), 3, like.num_heads, 1, like.head_dim)

    def step(x: Tensor) -> Tensor:
        nonlocal place
        qkv = F.linear(x, in_weight, in_bias).view(shape).transpose(0, 1)
        cache.narrow(3, place, 1).copy_(qkv[1:])
        place = (place + 1) % size
        heads = F.scaled_dot_product_attention(qkv[0], keys, values)
        return F.linear(heads.view(x.shape), out_weight, out_bias)

    return step


def host(like: CoWindowAttention, history: Tensor) -> Step:
    """The host library's attention of the same output mode, after `history`."""
    size, single = like.sequence_len, like.output == "single"
    kind = co.SingleOutputMultiheadAttention if single else co.RetroactiveMultiheadAttention
    peer = kind(
        like.embed_dim, like.num_heads, sequence_len=size, batch_first=True, embed_dim_second=True
    )
    peer.load_state_dict(like.state_dict())
    peer.eval()
    if single:  # Stepping through a long window would take minutes.
        q, k, v = _heads(like, history[:, :, -size:]).flatten(1, 2)
        peer.set_state((q[:, :0], k.mT.contiguous(), v.contiguous(), torch.tensor(0)))
    else:
        for token in history[:, :, -size:].unbind(2):
            peer.forward_step(token)
    return peer.forward_step


def banded(like: CoWindowAttention, steps: int) -> Callable[[Tensor], Tensor]:
    """`fused`, masked to the window."""
    band = torch.ones(steps, steps, dtype=torch.bool).tril().triu(1 - like.sequence_len)
    mask = torch.zeros(steps, steps).masked_fill(~band, -torch.inf)
    return partial(fused, like, attn_mask=mask)


def fused(like: Any, clip: Tensor, **masking: Any) -> Tensor:
    """Torch's fused attention over a whole clip, between a module's projections."""
    q, k, v = _heads(like, clip)
    heads = F.scaled_dot_product_attention(q, k, v, **masking)
    return like.out_proj(heads.transpose(1, 2).flatten(2)).mT
