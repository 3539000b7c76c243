import json

import pytest
import torch

from co_nystrom_lightning.bench import nystrom, peers, run_bench
from co_nystrom_lightning.bench.entrants import Shape, ours, peer
from co_nystrom_lightning.reports.measure import peak_bytes

SMALL = Shape(16, 2, 3, 12)


def test_a_case_reports_ratios_of_its_own_times(capsys):
    threads = torch.get_num_threads()
    run_bench(as_json=True, only="step (192, 16, 4", quick=True)
    report = json.loads(capsys.readouterr().out)
    (case,) = report["cases"].values()
    times, ratios = case["microseconds"], {f["name"]: f["value"] for f in case["figures"]}
    assert report["version"] == 1
    assert case["error"] < 1e-4
    assert ratios["ring / ours"] == times["ring"] / times["ours"]
    assert {key for figure in case["figures"] for key in figure} == {"name", "value"}
    assert torch.get_num_threads() == threads


def test_the_table_names_each_peer(capsys):
    run_bench(only="retroactive (192", quick=True)
    out, err = capsys.readouterr()
    assert "host / ours" in out
    assert err.index("compiles") < err.index("Measuring retroactive")


def test_an_unknown_case_lists_the_cases():
    with pytest.raises(ValueError, match="endurance"):
        run_bench(only="nothing like it")


def test_a_wrong_peer_is_not_timed():
    def forgetful(like, history):
        return peers.ring(like, torch.zeros_like(history))

    with torch.no_grad(), pytest.raises(RuntimeError, match="forgetful is off"):
        peer(forgetful, SMALL.exact(), SMALL.clip())


def test_a_module_off_its_kernel_is_not_timed():
    module = SMALL.nystrom()
    module.use_kernel = False
    with pytest.raises(RuntimeError, match="did not take its kernel"):
        ours(module, SMALL.clip())


def test_peak_memory_is_what_is_held_at_once():
    assert 4e6 <= peak_bytes(lambda: [torch.ones(10**6).sum() for _ in range(3)]) < 4.1e6


@pytest.mark.long
def test_every_case_runs(capsys):
    run_bench(as_json=True, quick=True)
    assert set(nystrom.CASES) <= set(json.loads(capsys.readouterr().out)["cases"])
