"""A plan says truly what each of its buffers is for."""

import continual as co
import numpy as np
import pytest
import torch

from abc_zoo import abc
from co_nystrom import freeze
from co_nystrom.kernels.plan import Plan, Role, scratch
from recurrent_zoo import block
from zoo import CAUSAL, WITH_KERNEL, ZOO, C

MODELS = {name: ZOO[name] for name in WITH_KERNEL if name in CAUSAL} | {
    "abc-endless": abc,
    "ncgru": lambda: block("ncgru"),
    "hosted": lambda: co.Sequential(co.Conv1d(C, C, 3), co.Delay(1), co.GRU(C, C)).eval(),
}


@pytest.mark.parametrize("name", MODELS)
def test_no_step_changes_a_weight_and_state_has_a_row_for_each_stream(name):
    frozen = freeze(MODELS[name](), 3, strict=True)
    (plan,) = frozen._program.plans
    weights = [(x.array, x.array.copy()) for x in plan.buffers() if x.role is Role.WEIGHT]
    frozen.forward_steps(torch.randn(3, C, 11))
    assert weights
    assert all(np.array_equal(now, before, equal_nan=True) for now, before in weights)
    assert all(x.axis is None or x.array.shape[x.axis] == 3 for x in plan.carried)
    assert name == "hosted" or all(x.axis == 0 for x in plan.carried)


def test_laying_out_a_plan_compiles_nothing():
    plan, gain, uncompilable = Plan(2, 3), scratch(3), object()
    plan.native(uncompilable, out := plan.buffer(3), plan.input[:1], gain, 0.5)
    assert [operation.function for operation in plan.operations] == [uncompilable]
    roles = {id(buffer.array): buffer.role for buffer in plan.buffers()}
    assert roles == {id(plan.input): Role.SCRATCH, id(out): Role.SCRATCH, id(gain): Role.WEIGHT}
