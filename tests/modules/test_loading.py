"""Weights that come by a distributed checkpoint, or into a module that was built on `meta`."""

import copy

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict
from torch.optim.swa_utils import AveragedModel

from abc_zoo import POOLED, SCHEDULED, abc
from co_nystrom import CoNystromAttention
from co_nystrom.nn import NystromAttention
from co_nystrom.testing.compare import require_close
from co_nystrom.testing.feeding import stream
from recurrent_zoo import block
from zoo import FLOAT32, RETRO, ZOO, C, H, M, N, encoder, nystrom

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")

KINDS = ["continual", "fixed", "trainable"]


def by_the_module(module, folder):
    dcp.load({"model": module}, checkpoint_id=folder)


def in_place(module, folder):
    dcp.load({"model": module.state_dict()}, checkpoint_id=folder)


def through_a_wrapper(module, folder):
    wrapped = torch.compile(module, backend="eager")  # It adds to the keys, as DDP does.
    weights = {"model": get_model_state_dict(wrapped)}
    dcp.load(weights, checkpoint_id=folder)
    set_model_state_dict(wrapped, weights["model"])


@pytest.mark.parametrize("load", [by_the_module, in_place, through_a_wrapper])
@pytest.mark.parametrize("before", KINDS)
@pytest.mark.parametrize("saved", KINDS)
def test_a_distributed_checkpoint_brings_the_saved_function(tmp_path, saved, before, load):
    source, module, clip = encoder(nystrom(saved)), encoder(nystrom(before)), torch.randn(2, C, 9)
    dcp.save({"model": source}, checkpoint_id=tmp_path)
    module.forward_step(clip[:, :, 0])
    module.clean_state()  # Its kernel is for the old kind.
    load(module, tmp_path)
    require_close(stream(module, clip), source(clip), "the first steps")
    module.clean_state()
    assert torch.equal(module(clip), source(clip))
    require_close(stream(copy.deepcopy(module), clip), source(clip), "steps")
    if before == "continual" and load is not in_place:
        assert dict(module.named_parameters()).keys() == dict(source.named_parameters()).keys()


def test_a_compiled_call_does_not_miss_landmarks_that_were_loaded_in_place(tmp_path):
    source, module = (nystrom(kind, pinv_iterations=0, **RETRO) for kind in ("fixed", "continual"))
    dcp.save({"model": source}, checkpoint_id=tmp_path)
    in_place(module, tmp_path)
    with pytest.raises(RuntimeError, match="load_state_dict"):
        torch.compile(module.forward, backend="eager", fullgraph=True)(torch.randn(2, C, 9))


def without_landmarks(module):
    return {key: x for key, x in module.state_dict().items() if "landmarks" not in key}


def test_a_distributed_checkpoint_with_no_landmarks_loads_in_part(tmp_path):
    source, module, clip = nystrom(), nystrom(), torch.randn(2, C, 9)
    dcp.save({"model": without_landmarks(source)}, checkpoint_id=tmp_path)
    planner = dcp.DefaultLoadPlanner(allow_partial_load=True)
    dcp.load({"model": module}, checkpoint_id=tmp_path, planner=planner)
    assert torch.equal(module(clip), source(clip))


@pytest.mark.parametrize("before", KINDS)
def test_projections_alone_are_those_of_a_continual_module(before):
    source, module, clip = nystrom(), nystrom(before), torch.randn(2, C, 9)
    if before != "continual":
        module.forward_steps(clip)  # This state no longer fits afterwards.
    module.load_state_dict(without_landmarks(source))
    assert module.key_landmarks is None
    require_close(stream(module, clip), source(clip), "steps")


@pytest.mark.parametrize("kind", KINDS)
def test_a_pickle_that_has_no_stand_ins_gets_them(kind):
    module, clip = nystrom(kind), torch.randn(2, C, 9)
    expected, keys = module(clip), module.state_dict().keys()
    state = {k: v for k, v in module.__getstate__().items() if k not in ("_fixed", "_kind_read")}
    del state["_buffers"]["landmarks_trainable"]
    if kind == "continual":
        state["_buffers"].update(query_landmarks=None, key_landmarks=None)
    twin = CoNystromAttention.__new__(CoNystromAttention)
    twin.__setstate__(state)
    assert torch.equal(twin(clip), expected)
    assert twin.state_dict().keys() == keys


@pytest.mark.parametrize("before", KINDS)
def test_buffers_keep_their_order_which_ddp_matches_them_by(before):
    fresh, loaded = nystrom(), nystrom(before)
    loaded.load_state_dict(fresh.state_dict())
    assert list(dict(loaded.double().named_buffers())) == list(dict(fresh.named_buffers()))


@pytest.mark.parametrize("wrap", [torch.clone, nn.Parameter])
def test_assigning_landmarks_fixes_them_and_none_frees_them(wrap):
    module, clip, marks = nystrom(), torch.randn(2, C, 9), torch.randn(2, H, M, C // H)
    continual, fixed = module(clip), copy.deepcopy(module)
    fixed.fix_landmarks(*marks)
    module.query_landmarks, module.key_landmarks = map(wrap, marks)
    assert torch.equal(module(clip), fixed(clip))
    module.query_landmarks = module.key_landmarks = None
    assert torch.equal(module(clip), continual)


def test_loading_some_other_weight_leaves_the_landmarks():
    module = nystrom("fixed")
    module.load_state_dict({"out_proj.bias": torch.zeros(C)}, strict=False)
    assert module.key_landmarks.any()


def test_landmarks_that_were_fixed_at_zero_stay_fixed():
    source, module = nystrom(), nystrom()
    source.fix_landmarks(*torch.zeros(2, H, M, C // H))
    module.load_state_dict(source.state_dict())
    assert torch.equal(module.key_landmarks, source.key_landmarks)


@pytest.mark.parametrize("kind", KINDS)
def test_an_average_of_the_buffers_keeps_the_kind(kind):
    module, clip = nystrom(kind), torch.randn(2, C, 9)
    average = AveragedModel(module, use_buffers=True)
    for _ in range(3):
        average.update_parameters(module)
    require_close(average(clip), module(clip), "outputs")


def test_a_drop_in_takes_continual_weights_and_refuses_fixed_landmarks():
    source, drop_in, x = nystrom(), NystromAttention(C, H, N, M), torch.randn(2, 9, C)
    drop_in.load_state_dict(source.state_dict())
    require_close(drop_in(x, x, x, is_causal=True)[0].mT, source(x.mT), "outputs")
    with pytest.raises(RuntimeError, match="key_landmarks"):
        drop_in.load_state_dict(nystrom("fixed").state_dict())


MODULES = {
    **{name: ZOO[name] for name in FLOAT32},
    **{f"abc-{name}": lambda name=name: abc(name) for name in POOLED | SCHEDULED},
    "ncgru": lambda: block("ncgru"),
}


@pytest.mark.parametrize("name", MODULES)
def test_a_module_from_meta_takes_weights_of_any_dtype(name):
    source, clip = MODULES[name]().double(), torch.randn(2, C, 9).double()
    with torch.device("meta"):
        assigned, emptied = MODULES[name](), MODULES[name]().double()
    assigned.load_state_dict(source.state_dict(), assign=True)
    emptied.to_empty(device="cpu").load_state_dict(source.state_dict())
    steps = source.forward_steps(clip)
    for module in (assigned, emptied):
        assert torch.equal(module(clip), source(clip))
        assert torch.equal(module.forward_steps(clip), steps)


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_module_from_meta_takes_the_saved_landmarks(kind):
    source, clip = nn.Sequential(ZOO["position"](), nystrom(kind)), torch.randn(2, C, 9)
    with torch.device("meta"):
        model = nn.Sequential(ZOO["position"](), CoNystromAttention(C, H, N, M)).eval()
    model.load_state_dict(source.state_dict(), assign=True)
    assert not any(buffer.is_meta for buffer in model.buffers())
    assert torch.equal(model(clip), source(clip))
