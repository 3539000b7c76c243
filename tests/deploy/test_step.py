"""The pure step of a whole model, which leaves the model alone."""

import threading
from types import SimpleNamespace

import continual as co
import torch

from co_nystrom import freeze, snapshot
from co_nystrom.deploy.step import PureStep
from co_nystrom.testing.compare import require_close
from stream_graphs import run, same_state
from zoo import C, nystrom, window


def test_it_steps_as_the_model_does_and_changes_nothing_in_it():
    seen, branch = [], co.Conditional(lambda *_: True, window(dropout=0.5))
    model = co.Sequential(co.Conv1d(C, C, 2), branch, freeze(nystrom("fixed"), 2), nystrom())
    model[3].guard = threading.Lock()  # which can't be copied
    steps = torch.randn(9, 2, C)
    expected = run(model.eval(), steps)
    state = snapshot(model.train())

    def attributes():
        return [dict(vars(part)) for part in model.modules()]

    model[0].register_forward_hook(lambda *_: seen.append(attributes()))
    before, step, carried = attributes(), PureStep(model), {}
    with torch.no_grad():
        for x, wanted in zip(steps, expected, strict=True):
            y, ready, carried = step(x, carried)
            assert bool(ready) == (wanted is not None)
            require_close(y, torch.full_like(y, torch.nan) if wanted is None else wanted, "a step")

    for during in seen:
        for old, new in zip(before, during, strict=True):
            assert old.keys() == new.keys()
            assert all(old[name] is new[name] for name in old)
    assert len(seen) == len(steps)
    assert same_state(snapshot(model), state)
    assert carried.keys() == state.keys()


def test_layers_that_a_function_or_an_object_holds_are_the_copys_own():
    class Indirect(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = window(), window()
            self.begin = lambda x: self.first.forward_step(x)
            self.rest = SimpleNamespace(layer=self.second)

        def forward_step(self, x):
            return self.rest.layer.forward_step(self.begin(x))

    model, steps = Indirect().eval(), torch.randn(3, 2, C)
    step, carried = PureStep(model), {}
    with torch.no_grad():
        for x in steps:
            y, _, carried = step(x, carried)
    assert model.first.get_state() is model.second.get_state() is None
    require_close(y, run(model, steps)[-1], "the last step")
