"""Runs a module's hooks around a function other than its `forward`, such as a step."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.nn.modules import module as registry
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm
from torch.utils.hooks import BackwardHook

GLOBAL_TABLES = (registry._global_forward_pre_hooks, registry._global_forward_hooks)


def tables(module: nn.Module) -> tuple[dict[int, Any], ...]:
    """Where the module keeps the hooks that can change its output."""
    return module._forward_pre_hooks, module._forward_hooks


def has_hooks(module: nn.Module) -> bool:
    """Whether a hook, its own or a global one, can change the module's output."""
    return any(len(table) for table in (*tables(module), *GLOBAL_TABLES))


def call(module: nn.Module, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """What `module(*args, **kwargs)` would give if `function` were its `forward`."""
    for key, hook in (*GLOBAL_TABLES[0].items(), *module._forward_pre_hooks.items()):
        if key in module._forward_pre_hooks_with_kwargs:
            args, kwargs = hook(module, args, kwargs) or (args, kwargs)
        elif (changed := hook(module, args)) is not None:
            args = changed if isinstance(changed, tuple) else (changed,)

    backward = module._get_backward_hooks()[0], module._get_backward_pre_hooks()
    watcher = BackwardHook(module, *backward) if backward[0] or backward[1] else None
    output = function(*(watcher.setup_input_hook(args) if watcher else args), **kwargs)

    with_kwargs = {*module._forward_hooks_with_kwargs, *registry._global_forward_hooks_with_kwargs}
    for key, hook in (*GLOBAL_TABLES[1].items(), *module._forward_hooks.items()):
        if output is None:  # A step that has no answer has nothing to show.
            break
        given = (args, kwargs, output) if key in with_kwargs else (args, output)
        if (changed := hook(module, *given)) is not None:
            output = changed
    return watcher.setup_output_hook(output) if watcher and isinstance(output, Tensor) else output


def derive_weights(module: nn.Module, *, own: bool = False) -> None:
    """Compute afresh each pruned or normalised weight of the parts, and with `own` the module's.

    Torch does that in a pre-hook, which a part misses if its weight is read without calling it.
    """
    for part in module.modules():
        if own or part is not module:
            for hook in part._forward_pre_hooks.values():
                if isinstance(hook, BasePruningMethod | WeightNorm | SpectralNorm):
                    hook(part, ())
