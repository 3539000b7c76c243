"""Where each weight of a Hugging Face masked-language model goes in a `MaskedModel`."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..text.encoder import Shape


class _Names(NamedTuple):
    """One family's paths. Each mapping goes from our module to theirs."""

    layers: str
    projections: tuple[str, str, str]  # of the queries, the keys and the values
    layer: dict[str, str]
    head: dict[str, str]


_DISTILBERT = _Names(
    "transformer.layer",
    ("attention.q_lin", "attention.k_lin", "attention.v_lin"),
    {
        "self_attn.out_proj": "attention.out_lin",
        "norm1": "sa_layer_norm",
        "linear1": "ffn.lin1",
        "linear2": "ffn.lin2",
        "norm2": "output_layer_norm",
    },
    {"dense": "vocab_transform", "norm": "vocab_layer_norm"},
)
_BERT = _Names(
    "encoder.layer",
    ("attention.self.query", "attention.self.key", "attention.self.value"),
    {
        "self_attn.out_proj": "attention.output.dense",
        "norm1": "attention.output.LayerNorm",
        "linear1": "intermediate.dense",
        "linear2": "output.dense",
        "norm2": "output.LayerNorm",
    },
    {"dense": "cls.predictions.transform.dense", "norm": "cls.predictions.transform.LayerNorm"},
)
_ROBERTA = _BERT._replace(head={"dense": "lm_head.dense", "norm": "lm_head.layer_norm"})
FAMILIES = {"distilbert": _DISTILBERT, "bert": _BERT, "roberta": _ROBERTA}


def obstacle(config: Any) -> str | None:
    """Why a model with this config computes something that ours cannot, if it does."""
    if config.model_type not in FAMILIES:
        return f"its type is {config.model_type}, and not one of {', '.join(FAMILIES)}"
    needed = {
        "activation" if config.model_type == "distilbert" else "hidden_act": "gelu",
        "is_decoder": False,
        "position_embedding_type": "absolute",
        "tie_word_embeddings": True,
    }
    for key, value in needed.items():
        if getattr(config, key, value) != value:
            return f"its {key} is {getattr(config, key)}, and not {value}"
    return None


def mapped(model: Any) -> tuple[Shape, dict[str, Tensor]]:
    """The shape and the `state_dict` of a `MaskedModel` that gives the same logits."""
    config, names = model.config, FAMILIES[model.config.model_type]
    embeddings, layers = model.base_model.embeddings, model.base_model.get_submodule(names.layers)

    positions = embeddings.position_embeddings.weight
    if config.model_type == "roberta":  # It counts positions from after the padding token.
        positions = positions[config.pad_token_id + 1 :]
    if hasattr(embeddings, "token_type_embeddings"):  # All our text is of the first type.
        positions = positions + embeddings.token_type_embeddings.weight[0]
    weights = {
        "encoder.tokens.weight": embeddings.word_embeddings.weight,
        "encoder.positions.weight": positions,
        "bias": model.get_output_embeddings().bias,
    }

    modules = {ours: model.get_submodule(theirs) for ours, theirs in names.head.items()}
    modules["encoder.norm"] = embeddings.LayerNorm
    for number, layer in enumerate(layers):
        path = f"encoder.layers.{number}"
        modules |= {f"{path}.{ours}": layer.get_submodule(x) for ours, x in names.layer.items()}
        for kind in ("weight", "bias"):
            parts = [layer.get_parameter(f"{name}.{kind}") for name in names.projections]
            weights[f"{path}.self_attn.in_proj_{kind}"] = torch.cat(parts)
    for path, module in modules.items():
        weights |= module.state_dict(prefix=f"{path}.")

    vocabulary, width = embeddings.word_embeddings.weight.shape
    feedforward = len(weights["encoder.layers.0.linear1.bias"])
    sizes = vocabulary, len(positions), width, config.num_attention_heads, len(layers), feedforward
    shape = Shape(*sizes, norm_first=False, epsilon=embeddings.LayerNorm.eps)
    return shape, {name: tensor.detach() for name, tensor in weights.items()}
