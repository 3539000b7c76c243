import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from co_nystrom_lightning.errors import UsageError
from co_nystrom_lightning.tasks.detect.config import DetectConfig
from co_nystrom_lightning.tasks.detect.task import DetectTask

TINY = {
    "window": 8,
    "landmarks": 2,
    "width": 16,
    "heads": 2,
    "layers": 1,
    "feedforward": 16,
    "kernel_size": 2,
    "steps": 30,
    "finetune_steps": 4,
    "validate_every": 30,
    "batch_size": 4,
    "learning_rate": 0.03,
}
FOLDERS = {"rgb": "rgb_kinetics_resnet50", "flow": "flow_kinetics_bninception"}


def _machine(rows=900, seed=0):
    """A machine that idles, lifts and shakes. Shaking shows only over several rows."""
    rng = np.random.default_rng(seed)
    state = np.resize(np.repeat([0, 1, 0, 2], [19, 23, 17, 29]), rows)
    return pd.DataFrame(
        {
            "height": (100 + 20 * (state == 1) + rng.normal(0, 2, rows)).round(1),
            "sway": ((state == 2) * (-1) ** np.arange(rows) + rng.normal(0, 0.1, rows)).round(2),
            "label": np.array(["background", "lift", "shake"])[state],
        },
        index=pd.date_range("2024-05-06", periods=rows, freq="s", name="time"),
    )


def _write_hapt(folder):
    """Users 1, 3 and 5, and the test user 2. Each of three activities lifts one axis of `acc`."""
    rng = np.random.default_rng(0)
    raw = folder / "RawData"
    raw.mkdir(parents=True)
    intervals = []
    for experiment, user in enumerate([1, 2, 3, 5], 1):
        signals = rng.normal(0, 0.1, (120, 6))
        for axis, (activity, first, last) in enumerate([(1, 11, 40), (4, 41, 70), (12, 91, 120)]):
            intervals.append([experiment, user, activity, first, last])
            signals[first - 1 : last, axis] += 1
        np.savetxt(raw / f"acc_exp{experiment:02}_user{user:02}.txt", signals[:, :3])
        np.savetxt(raw / f"gyro_exp{experiment:02}_user{user:02}.txt", signals[:, 3:])
    np.savetxt(raw / "labels.txt", intervals, fmt="%d")
    return folder


def _made_up_labels():
    one_hot = np.eye(22)[np.repeat([0, 3, 0, 21, 7], [9, 12, 8, 4, 11])]
    return {
        split: {f"video_{word}_{i:07}": np.roll(one_hot, 5 * i, axis=0) for i in range(count)}
        for split, word, count in [("val", "validation", 4), ("test", "test", 2)]
    }


def _write_thumos(folder, layout, labels=None):
    """Features that are each frame's one-hot label with noise, cut into rgb and flow."""
    rng = np.random.default_rng(0)
    folder.mkdir(exist_ok=True)
    for split, videos in (labels or _made_up_labels()).items():
        features = {}
        for name, anno in videos.items():
            values = anno.astype(np.float32) + 0.05 * rng.random(anno.shape, np.float32)
            features[name] = {"rgb": values[:, :14].copy(), "flow": values[:, 14:].copy()}
        if layout == "pickles":
            annos = {name: {"anno": a, "feature_length": len(a)} for name, a in videos.items()}
            if not (path := folder / f"thumos_{split}_anno.pickle").exists():
                path.write_bytes(pickle.dumps(annos))
            (folder / f"thumos_all_feature_{split}_V3.pickle").write_bytes(pickle.dumps(features))
            continue
        for name, anno in videos.items():
            arrays = {FOLDERS[kind]: values for kind, values in features[name].items()}
            for inner, values in (arrays | {"target_perframe": anno}).items():
                (folder / inner).mkdir(exist_ok=True)
                np.save(folder / inner / f"{name}.npy", values)
    return folder


def _config(data, **keys):
    return DetectConfig(**TINY | {"data": str(data)} | keys)


def _refusal(data, **keys):
    with pytest.raises(UsageError) as caught:
        DetectTask(_config(data, **keys))
    return str(caught.value)


@pytest.fixture(scope="session")
def kit():
    """Writers of tiny data in each layout, and ways to read it."""
    return SimpleNamespace(
        machine=_machine,
        hapt=_write_hapt,
        thumos=_write_thumos,
        config=_config,
        task=lambda data, **keys: DetectTask(_config(data, **keys)),
        refusal=_refusal,
        flags=[f"--{key}={value}" for key, value in TINY.items()],
    )
