"""`co-nystrom export`: raw values in and the user's units out, with no torch."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from co_nystrom_lightning import load
from co_nystrom_lightning.cli import main
from co_nystrom_lightning.data.features import RowEncoder, RowFeed
from co_nystrom_lightning.data.features.layer import RowLayer
from co_nystrom_lightning.tables import TableOptions, read_table

# Runs the manual's code, in a process that can import neither torch nor this project.
ON_A_DEVICE = """
import json, sys
sys.modules.update(torch=None, co_nystrom=None, pandas=None)
exec(sys.argv[1])
print(json.dumps([about, [step(row).tolist() for row in json.load(sys.stdin)]]))
"""


def test_the_file_answers_as_the_predictor_does(served, frame, tmp_path):
    assert main(["export", str(served.out), str(tmp_path / "model.onnx")]) == 0
    frame.iloc[0, :] = np.nan
    frame.iloc[7] = [1e300, np.inf, "never seen"]
    usual = frame.iloc[8:].copy()
    frame.iloc[[20, 21, 40], 1] = [9999, -200, 4321]
    frame.iloc[90:, 1] += 300  # A new level.
    table = frame.asfreq("h").iloc[:120].reset_index().astype({"time": str})
    rows = table.astype(object).where(table.notna(), None).to_dict("records")
    manual = (Path(__file__).parents[3] / "docs" / "serving.md").read_text(encoding="utf-8")
    code = next(block for block in manual.split("```") if "import onnxruntime" in block)
    result = subprocess.run(
        [sys.executable, "-c", ON_A_DEVICE, code.removeprefix("python")],
        input=json.dumps(rows),
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    about, answers = json.loads(result.stdout)
    names = [column["name"] for column in about["input"]["columns"]]
    assert (names, about["output"]["targets"]) == (list(table), ["load", "temp"])

    predictor = load(served.out)
    rows[7]["temp"] = None
    expected = np.array([list(predictor.step(row)["forecast"].values()) for row in rows])
    mean, scale = (stat.to_numpy()[:, None] for stat in _spread(usual))
    np.testing.assert_allclose(
        (np.array(answers) - mean) / scale, (expected - mean) / scale, atol=1e-4, rtol=1e-4
    )


def _spread(frame):
    numbers = frame.select_dtypes("number")
    return numbers.mean(), numbers.std()


@pytest.mark.parametrize("columns", [["load"], ["time", "load", "temp", "wind"]])
def test_the_layer_makes_the_tokens_of_training(columns, frame, tmp_path):
    written = frame.asfreq("h").fillna({"load": -200}).reset_index()[columns]
    written.to_csv(tmp_path / "table.csv", index=False)
    table = read_table(tmp_path / "table.csv", TableOptions(missing=[-200, "off"]))
    encoder = RowEncoder.fit(table.frame)
    layer = RowLayer(RowFeed(RowFeed.describe(table, encoder)))
    if "time" in columns:
        written["time"] = (written["time"] - pd.Timestamp(0)).dt.total_seconds()
        codes = {text: code for code, text in enumerate(layer.inputs[-1]["categories"])}
        written["wind"] = written["wind"].map(codes)
    clock = table.frame.index.to_numpy()
    tokens, _ = encoder.encode(encoder.read(table.frame), clock, encoder.nothing_seen())
    clip = torch.tensor(written.to_numpy(np.float64).T[None])
    np.testing.assert_allclose(layer(clip)[0], tokens, atol=1e-6, rtol=0)
    np.testing.assert_array_equal(layer.forward_steps(clip), layer(clip))
    assert layer.describe()["missing"] == [-200]


def test_it_writes_only_onnx_files(served, refused):
    assert ".onnx" in refused("export", served.out, served.data)
