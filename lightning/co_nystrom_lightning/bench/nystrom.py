"""The Nyström cases. Unless one says otherwise: one stream, fixed landmarks, `forward_step`."""

from functools import partial

import psutil
import torch

from co_nystrom import StreamingModule

from ..reports.measure import Case, Figure, Result, checked, peak_bytes, race, ratio
from . import peers
from .entrants import Shape, in_float64, ours, peer, race_training, train


@torch.inference_mode()
def step(shape: Shape, quick: bool) -> Result:
    clip, exact = shape.clip(), shape.exact()
    nystrom, error = ours(shape.nystrom(), clip)
    calls = {
        "ours": nystrom,
        "host": peer(peers.host, exact, clip),
        "ring": peer(peers.ring, exact, clip),
        "our exact window": ours(exact, clip)[0],
    }
    us = race(calls, quick)
    figures = [ratio(us, name, "ours") for name in us if name != "ours"]
    return Result(error, us, figures)


@torch.inference_mode()
def window_length(quick: bool) -> Result:
    shapes = {f"n = {n}": Shape(window=n) for n in (128, 8192)}
    ready = {name: ours(shape.nystrom(), shape.clip()) for name, shape in shapes.items()}
    us = race({name: call for name, (call, _) in ready.items()}, quick)
    growth = ratio(us, "n = 8192", "n = 128")
    return Result(max(error for _, error in ready.values()), us, [growth])


@torch.inference_mode()
def continual(quick: bool) -> Result:
    shape = Shape()
    moving, error = ours(shape.nystrom(fixed=False), shape.clip())
    calls = {"continual": moving, "fixed": ours(shape.nystrom(), shape.clip())[0]}
    us = race(calls, quick, multiple=shape.window // shape.landmarks)
    return Result(error, us, [ratio(us, "continual", "fixed")])


@torch.inference_mode()
def many_streams(quick: bool) -> Result:
    shape = Shape()
    clip = shape.clip(streams=64)
    nystrom, error = ours(shape.nystrom(), clip)
    us = race({"ours": nystrom, "ring": peer(peers.ring, shape.exact(), clip)}, quick)
    return Result(error, us, [ratio(us, "ring", "ours")])


@torch.inference_mode()
def many_steps(quick: bool) -> Result:
    module, clip = Shape().nystrom(), torch.randn(1, Shape().channels, 4096)
    error = checked("forward_steps", module.forward_steps(clip), in_float64(module, clip, 4096))
    tokens = [token.contiguous() for token in clip.unbind(2)]
    calls = {
        "forward_steps": lambda: module.forward_steps(clip),
        "loop": lambda: [module.forward_step(token) for token in tokens],
    }
    us = race(calls, quick)
    return Result(error, us, [ratio(us, "loop", "forward_steps")])


@torch.inference_mode()
def retroactive(shape: Shape, quick: bool) -> Result:
    clip = shape.clip()
    nystrom, error = ours(shape.nystrom(output="retroactive"), clip)
    us = race({"ours": nystrom, "host": peer(peers.host, shape.exact("retroactive"), clip)}, quick)
    return Result(error, us, [ratio(us, "host", "ours")])


def training(quick: bool) -> Result:
    shape, steps = Shape(), 4096
    clip, exact = torch.randn(1, shape.channels, steps), shape.exact()
    modules: dict[str, StreamingModule] = {
        "ours": shape.nystrom(),
        "continual": shape.nystrom(fixed=False),
        "our exact window": exact,
    }
    wanted = {name: in_float64(module, clip, steps) for name, module in modules.items()}
    error = max(checked(name, module(clip), wanted[name]) for name, module in modules.items())
    banded = peers.banded(exact, steps)
    checked("banded", banded(clip), wanted["our exact window"])
    us = race_training({**modules, "banded": banded}, clip, quick)
    figures = [ratio(us, "banded", name) for name in modules]
    return Result(error, us, figures)


def training_memory(quick: bool) -> Result:
    module, short = Shape().nystrom(), 4096
    long = short * (2 if quick else 10)
    clips = [torch.randn(1, module.embed_dim, steps) for steps in (short, long)]
    with torch.no_grad():
        wanted = in_float64(module, clips[1][:, :, -short:])
        error = checked("forward", module(clips[1])[:, :, -1:], wanted)
    small, large = (peak_bytes(partial(train, module, clip)) for clip in clips)
    figures = [
        Figure(f"peak MB at T = {short}", small / 1e6),
        Figure(f"peak MB at T = {long}", large / 1e6),
        Figure("growth per token", large / long / (small / short)),
    ]
    return Result(error, {}, figures)


@torch.inference_mode()
def endurance(quick: bool) -> Result:
    """Rounds of 10,000 steps, each with tokens scaled by 30, 1,000 and 1e6 in its first half."""
    module, rounds, length = Shape().nystrom(), 3 if quick else 100, 10_000
    tokens = torch.empty(length, 1, module.embed_dim)
    errors, resident = [], []
    for _ in range(rounds):
        tokens.normal_()
        tokens[torch.randint(length // 2, (3,))] *= torch.tensor([30, 1e3, 1e6]).view(3, 1, 1)
        for step in range(length):
            output = module.forward_step(tokens[step])
        wanted = in_float64(module, tokens[-module.sequence_len :].permute(1, 2, 0))
        errors.append(checked("The long stream", output, wanted[:, :, 0]))
        resident.append(psutil.Process().memory_info().rss / 1e6)
    half = rounds // 2
    figures = [
        Figure(f"error after {rounds * length:,} steps", errors[-1]),
        Figure("MB gained in the second half", max(resident[half:]) - max(resident[: half + 1])),
    ]
    return Result(max(errors), {}, figures)


AUDIO, VIDEO, LONG = Shape(192, 16, 4, 120), Shape(1024, 8, 16, 64), Shape(window=8192)

CASES: dict[str, Case] = {
    **{f"step ({shape})": partial(step, shape) for shape in (AUDIO, Shape(), LONG, VIDEO)},
    "window length": window_length,
    "continual landmarks": continual,
    "64 streams": many_streams,
    "4,096 steps at once": many_steps,
    f"retroactive ({Shape()})": partial(retroactive, Shape()),
    f"retroactive ({AUDIO})": partial(retroactive, AUDIO),
    "training time": training,
    "training memory": training_memory,
    "endurance": endurance,
}
