import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score

from co_nystrom_lightning.tasks.detect.clips import Clip
from co_nystrom_lightning.tasks.detect.recordings import Recording


def counting(frames, first=0):
    """Frame t holds t + 1, and has the class t mod 2."""
    values = np.arange(1, frames + 1, dtype=np.float32)[:, None]
    return Recording(
        "count", values.__getitem__, np.eye(2, dtype=bool)[np.arange(frames) % 2], first
    )


def test_a_token_ends_on_the_first_frame_that_it_answers_for():
    clip = Clip.covering(counting(8), stride=3, context=0, window=4)
    assert clip.inputs().T.tolist() == [[0, 0, 1], [2, 3, 4], [5, 6, 7]]
    assert clip.counts().T.tolist() == [[2, 1], [1, 2], [1, 1]]


def test_context_and_repeats_are_not_scored():
    clip = Clip.covering(counting(31, first=22), stride=3, context=2, window=4)
    assert (clip.start, clip.context) == (12, 3)
    assert clip.counts().sum(0).tolist() == [0, 0, 0, 2, 3, 3, 1]
    short = Clip(counting(3), stride=1, start=0, tokens=5)
    assert short.inputs().tolist() == [[1, 2, 3, 1, 2]]
    assert short.counts().sum(0).tolist() == [1, 1, 1, 0, 0]


@pytest.mark.parametrize("stride", [1, 4])
def test_every_labelled_frame_is_scored_once(kit, tmp_path, stride):
    frame = kit.machine(503)
    frame.iloc[450:457, 2] = None
    frame.to_csv(tmp_path / "machine.csv")
    task = kit.task(tmp_path / "machine.csv", stride=stride)
    (episode,) = task.test_episodes(5)
    logits = torch.randn(3, episode.inputs.shape[1] - episode.context)

    labels = frame.label[402:]
    known = labels.notna().to_numpy(copy=True)
    held = logits.softmax(0).T.repeat_interleave(stride, 0)[402 % stride :][:101][known]
    truth = labels[known].to_numpy(str)[:, None] == np.array(task.corpus.classes)
    assert task.score([logits]) == pytest.approx(
        {
            "mAP": average_precision_score(truth[:, 1:], held[:, 1:]),
            "accuracy": (truth.argmax(1) == held.argmax(1).numpy()).mean(),
        },
        abs=1e-4,
    )
    assert task.score(task.baselines()["prior"][0])["mAP"] == pytest.approx(truth[:, 1:].mean())


def test_training_never_sees_the_later_splits(kit, tmp_path):
    frame = kit.machine(200)
    batches = []
    for name in ("a.csv", "b.csv"):
        frame.to_csv(tmp_path / name)
        task = kit.task(tmp_path / name, stride=3, batch_size=64)
        batches.append(task.training_batch(np.random.default_rng(0)))
        frame.iloc[140:] = frame.iloc[140:].to_numpy()[::-1]
    assert batches[0].inputs.equal(batches[1].inputs)
    assert batches[0].targets.equal(batches[1].targets)
