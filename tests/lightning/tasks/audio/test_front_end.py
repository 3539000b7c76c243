"""The log-mel front end: its values, and that no way of cutting the samples changes them."""

import numpy as np
import pytest
import torch
from scipy.signal import get_window

from co_nystrom import freeze
from co_nystrom_lightning.tasks.audio.front_end import LogMel

# Rate, frame, hop, mels and stack.
SIZES = [(8000, 200, 80, 24, 2), (11025, 276, 110, 13, 3), (4000, 64, 64, 40, 1)]


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)) / 4


def by_definition(module, samples):
    padded = np.concatenate([np.zeros(module.frame - module.hop), samples])
    taper, size = get_window("hann", module.frame), 2 * (module.filters.shape[1] - 1)
    starts = range(0, len(samples), module.hop)
    frames = np.stack([padded[start : start + module.frame] for start in starts])
    power = np.abs(np.fft.rfft(frames * taper / taper.sum(), size)) ** 2
    level = np.maximum(np.log(power @ module.filters.numpy().T + 1e-300), module.floor.item())
    return (level - module.mean.numpy()) / module.scale.numpy()


@pytest.mark.parametrize("sizes", SIZES)
def test_every_path_gives_the_definition(sizes):
    module = LogMel(*sizes).eval()
    samples = noise(9 * module.block)
    samples[3 * module.block : 6 * module.block] = 0
    module.calibrate([samples, samples / 30])
    clip, expected = module.blocks(samples), by_definition(module, samples.numpy())
    native = module.forward_steps(clip)
    assert module.last_path == "kernel"
    for frames in (
        module(clip),
        native,
        freeze(module, step_shape=[module.block]).forward_steps(clip),
    ):
        np.testing.assert_allclose(frames.mT.reshape(expected.shape), expected, atol=1e-4)


@pytest.mark.parametrize("use_kernel", [True, False])
def test_chunks_give_the_frames_of_the_whole(use_kernel):
    module = LogMel(*SIZES[0]).eval()
    module.use_kernel = use_kernel
    clip = noise(2, module.block, 30)
    whole = module.forward_steps(clip)
    module.clean_state()
    pieces = [module.forward_steps(piece) for piece in clip.split([5, 1, 17, 1, 6], 2)]
    tolerance = 0 if use_kernel else 1e-5
    torch.testing.assert_close(torch.cat(pieces, 2), whole, rtol=0, atol=tolerance)


@pytest.mark.parametrize("use_kernel", [True, False])
def test_a_missing_block_pauses_its_stream_and_a_huge_one_passes(use_kernel):
    module = LogMel(*SIZES[0]).eval()
    module.use_kernel = use_kernel
    clip = noise(1, module.block, 8)
    gapped, loud = clip[:, :, [0, 1, 2, 2, 3, 4, 5, 6]].clone(), clip.clone()
    gapped[0, 7, 2], loud[0, :, 1] = torch.nan, loud[0, :, 1] * 1e30
    plain, paused, shaken = module.forward_steps(torch.cat([clip, gapped, loud]))
    assert paused[:, 2].isnan().all()
    torch.testing.assert_close(paused[:, 3:], plain[:, 2:7])
    assert shaken.isfinite().all()
    gone = 1 + module.receptive_field
    torch.testing.assert_close(shaken[:, gone:], plain[:, gone:])
    assert not torch.allclose(shaken[:, gone - 1], plain[:, gone - 1])


@pytest.mark.parametrize("hertz", [300, 1000, 3000])
def test_a_tone_lands_in_its_mel_band(hertz):
    module = LogMel(8000, 256, 128, 20)
    tone = torch.sin(2 * torch.pi * hertz / 8000 * torch.arange(512))
    low, mel, high = 2595 * np.log10(1 + np.array([20, hertz, 4000]) / 700)
    assert (
        module(module.blocks(tone))[0, :, -1].argmax() == round(21 * (mel - low) / (high - low)) - 1
    )


def test_no_band_is_empty_when_bands_outnumber_bins():
    assert (LogMel(8000, 32, 16, 64).filters.amax(1) >= 0.5).all()


def test_calibration_standardises_and_survives_pure_silence():
    module, samples = LogMel(*SIZES[0]), noise(8000) * torch.logspace(-2, 0, 8000)
    module.calibrate([samples])
    frames = module(module.blocks(samples)).mT.reshape(-1, module.mels)
    torch.testing.assert_close(frames.mean(0), torch.zeros(24), atol=1e-4, rtol=0)
    torch.testing.assert_close(frames.std(0, correction=0), torch.ones(24))
    module.calibrate([torch.zeros(100)])
    assert module(module.blocks(samples)).isfinite().all()
