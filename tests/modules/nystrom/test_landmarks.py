import pytest
import torch
from torch import nn

from co_nystrom import CoNystromAttention, fit_landmarks
from co_nystrom.testing import definition
from co_nystrom.testing.compare import require_close
from co_nystrom.testing.definitions.heads import project
from co_nystrom.testing.feeding import advance, stream
from oracle import assert_equals_definition
from zoo import C, H, M, N, encoder, nystrom, window

SHAPE = (H, M, C // H)


def test_fixing_copies_the_landmarks_and_cleans_the_state():
    module, (queries, keys) = nystrom(), torch.randn(2, *SHAPE)
    assert module.query_landmarks is None
    advance(module, torch.randn(3, C, 9))
    timing = module.receptive_field, module.delay, module.padding
    module.fix_landmarks(queries, keys)
    assert module.get_state() is None
    assert (module.receptive_field, module.delay, module.padding) == timing
    assert torch.equal(module.query_landmarks, queries)
    assert torch.equal(module.key_landmarks, keys)
    keys.zero_()
    assert module.key_landmarks.any()
    assert_equals_definition(module, torch.randn(2, C, 16))


@pytest.mark.parametrize("trainable", [False, True])
def test_only_trainable_landmarks_move(trainable):
    module, marks = nystrom("trainable"), torch.randn(2, *SHAPE)
    module.fix_landmarks(*marks, trainable=trainable)
    optimizer = torch.optim.Adam(module.parameters(), lr=0.1, fused=True)
    clip = torch.randn(2, C, 16)
    advance(module, clip)
    module(clip).square().sum().backward()
    optimizer.step()
    assert torch.equal(module.query_landmarks, marks[0]) != trainable
    assert torch.equal(module.key_landmarks, marks[1]) != trainable
    assert_equals_definition(module, clip)


@pytest.mark.parametrize("saved", ["fixed", "trainable"])
@pytest.mark.parametrize("before", ["continual", "fixed"])
@pytest.mark.parametrize("wrap", [lambda module: module, encoder], ids=["bare", "encoder"])
def test_loading_fixed_landmarks_fixes_a_module_that_has_run(saved, before, wrap):
    source, module, clip = wrap(nystrom(saved)), wrap(nystrom(before)), torch.randn(2, C, 30)
    advance(module, clip)
    module.load_state_dict(source.state_dict(), strict=True)
    gone = module.receptive_field
    require_close(stream(module, clip)[:, :, gone:], source(clip)[:, :, gone:], "in mid-stream")
    module.clean_state()
    require_close(stream(module, clip), source(clip), "from a clean state")


@pytest.mark.parametrize("which", ["query_landmarks", "key_landmarks"])
def test_an_edit_of_fixed_landmarks_is_seen(which):
    module, clip = nystrom("fixed"), torch.randn(2, C, 24)
    advance(module, clip)
    getattr(module, which).data.mul_(-2)
    require_close(stream(module, clip)[:, :, N:], definition(module, clip)[:, :, N:], which)


def test_fixing_a_layer_of_a_running_encoder():
    module, clip = encoder(nystrom()), torch.randn(2, C, 20)
    advance(module, clip)
    module.layers[1].self_attn.fix_landmarks(*torch.randn(2, *SHAPE))
    assert_equals_definition(module, clip)


def assert_same_points(actual, expected):
    """In each head, every expected point has a landmark on it."""
    assert torch.cdist(expected, actual).min(-1).values.max() < 0.01


def test_fit_finds_the_clusters_of_the_queries_and_of_the_keys():
    module, centres = nystrom(), 3 * torch.randn(M, C)
    batches = [centres[torch.randint(M, (2, 20))].mT + 1e-3 * torch.randn(2, C, 20) for _ in "ab"]
    batches[0][0, 0, 3] = torch.nan
    fit_landmarks(module, batches)
    q, k, _ = project(module, centres)
    assert_same_points(module.query_landmarks, q)
    assert_same_points(module.key_landmarks, k)
    assert not module.query_landmarks.requires_grad


def test_fit_shows_each_layer_what_the_fixed_layers_before_it_give():
    """With one landmark, k-means gives the mean."""
    model = nn.Sequential(nystrom(m=1), window(), nystrom(m=1))
    clip = torch.randn(1, C, 40) + 1
    fit_landmarks(model, iter([clip]), trainable=True)
    q, k, _ = project(model[2], model[:2](clip)[0].T)
    require_close(model[2].query_landmarks, q.mean(1, keepdim=True), "query landmarks")
    require_close(model[2].key_landmarks, k.mean(1, keepdim=True), "key landmarks")
    assert model[0].key_landmarks.requires_grad


def test_fit_samples_uniformly_from_all_batches():
    module = nystrom(m=1)
    batches = [torch.full((1, C, 400), float(level)) for level in range(10)]
    fit_landmarks(module, batches, max_tokens=400)
    low, high = (project(module, torch.full((1, C), level))[1] for level in (4.0, 5.0))
    assert ((module.key_landmarks - low) * (high - module.key_landmarks) >= 0).all()


def test_fit_is_seeded_and_leaves_the_rest_alone():
    batches, results = [torch.randn(2, C, 30)], []
    for seed in (0, 0, 1):
        torch.manual_seed(1)
        model = encoder(nystrom(dropout=0.5)).train()
        random_state = torch.get_rng_state()
        fit_landmarks(model, batches, max_tokens=20, seed=seed)
        assert torch.equal(torch.get_rng_state(), random_state)
        assert all(module.training for module in model.modules())
        results.append(torch.stack([layer.self_attn.key_landmarks for layer in model.layers]))
    assert torch.equal(results[0], results[1])
    assert not torch.equal(results[0], results[2])
    assert_equals_definition(model.eval(), batches[0])


@pytest.mark.parametrize(
    ("build", "batches", "options", "message"),
    [
        (window, [torch.ones(1, C, 9)], {}, "Nystr"),
        (nystrom, [], {}, "batches|tokens"),
        (nystrom, [torch.ones(1, C, M - 1)], {}, "tokens"),
        (nystrom, [torch.ones(1, C, 9)], {"max_tokens": M - 1}, "max_tokens"),
    ],
)
def test_fit_says_why_it_cannot(build, batches, options, message):
    with pytest.raises(ValueError, match=message):
        fit_landmarks(build(), batches, **options)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (torch.ones(H, M + 1, C // H), r"key_landmarks.*\(2, 3, 4\).*\(2, 4, 4\)"),
        (torch.full(SHAPE, torch.nan), "key_landmarks"),
    ],
)
def test_bad_landmarks_change_nothing(keys, message):
    module = CoNystromAttention(C, H, N, M)
    with pytest.raises(ValueError, match=message):
        module.fix_landmarks(torch.ones(SHAPE), keys)
    assert module.query_landmarks is None
