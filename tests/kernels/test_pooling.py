"""A pool is rebuilt, in O(n), when it must be and at no other time."""

import torch

from co_nystrom.kernels import pooling
from zoo import C, nystrom

N = 50


def rebuilds(module, clip):
    """The steps at which a slot's wear fell, which only a rebuild does."""
    steps, before = [], None
    for t, token in enumerate(clip.unbind(2)):
        module.forward_step(token)
        shape = (1, module.num_heads, pooling.ROWS, module.num_landmarks)
        (ledger,) = (x.array for x in module._binding.carried if x.array.shape == shape)
        wear = ledger[:, :, pooling.TOTAL_WEAR].copy()
        if before is not None and (wear < before).any():
            steps.append(t)
        before = wear
    return steps


def test_ordinary_input_never_pauses_the_stream():
    assert rebuilds(nystrom("fixed", n=N), torch.randn(1, C, 100 * N)) == []


def test_an_outlier_is_cleared_as_it_leaves():
    clip = torch.randn(1, C, 4 * N)
    clip[:, :, 60] *= 1e6
    assert rebuilds(nystrom("fixed", n=N), clip) == [60, 60 + N]
