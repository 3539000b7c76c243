"""The native step of `LogMel`. It works in float64, one frame at a time."""

import numpy as np

from co_nystrom.extension import Array, Arrays, copy, fill, is_missing, kernel, piece


def fft_tables(size: int) -> Arrays:
    """For a power of two: bit-reversed places, cosines, sines, and room for two parts."""
    bits = size.bit_length() - 1
    places = np.array([int(f"{i:0{bits}b}"[::-1], 2) for i in range(size)])
    angles = -2 * np.pi * np.arange(size // 2) / size
    return places, np.cos(angles), np.sin(angles), np.zeros(size), np.zeros(size)


@piece
def _power(frame: Array, taper: Array, tables: Arrays) -> None:
    """Leaves the power spectrum of a tapered frame in the real part, by a radix-2 FFT."""
    places, cosines, sines, real, imag = tables
    size = len(places)
    for i in range(size):
        real[places[i]] = frame[i] * taper[i] if i < len(taper) else 0.0
        imag[i] = 0.0
    half = 1
    while half < size:
        stride = size // (2 * half)
        for k in range(half):
            c, s = cosines[k * stride], sines[k * stride]
            for block in range(stride):
                a = 2 * half * block + k
                b = a + half
                re, im = c * real[b] - s * imag[b], c * imag[b] + s * real[b]
                real[b], imag[b] = real[a] - re, imag[a] - im
                real[a], imag[a] = real[a] + re, imag[a] + im
        half *= 2
    for i in range(size // 2 + 1):
        real[i] = real[i] * real[i] + imag[i] * imag[i]


@kernel
def log_mel_steps(
    out: Array, x: Array, state: Arrays, weights: Arrays, tables: Arrays, hop: int
) -> None:
    """`recent` is `(B, samples)`, oldest first. Filter j is zero outside `bands[j]`."""
    positions, recent = state
    taper, filters, bands, floor, mean, scale = weights
    power, mels, kept = tables[3], len(filters), recent.shape[1] - x.shape[1]
    for row in range(len(x)):
        if is_missing(x[row]):
            fill(out[row], np.nan)
            continue
        b = row // (len(x) // len(positions))
        samples = recent[b]
        copy(samples[:kept], samples[x.shape[1] :])
        copy(samples[kept:], x[row])
        for frame in range(x.shape[1] // hop):
            _power(samples[frame * hop :], taper, tables)
            for j in range(mels):
                energy = 0.0
                for i in range(bands[j, 0], bands[j, 1]):
                    energy += filters[j, i] * power[i]
                level = max(np.log(energy + 1e-30), floor[0])
                out[row, frame * mels + j] = (level - mean[j]) / scale[j]
        positions[b] += 1
