"""The book's transformer as PyTorch's own layers, for the benchmark and the parity tests."""

import numpy as np
import torch
from torch import Tensor, nn

from iclab import diversity, llr
from iclab.core.layers import Dense, LayerNorm
from iclab.core.transformer import Transformer


def _tensor(array: object) -> Tensor:
    return torch.tensor(np.array(array, np.float32))


def _affine(name: str, layer: Dense | LayerNorm) -> dict[str, Tensor]:
    weight, bias = (
        (layer.weight.T, layer.bias) if isinstance(layer, Dense) else (layer.scale, layer.shift)
    )
    return {f"{name}.weight": _tensor(weight), f"{name}.bias": _tensor(bias)}


def encoder(model: Transformer) -> nn.TransformerEncoder:
    """The layers of `model`, without its embedding and readout."""
    size = model.architecture
    layer = nn.TransformerEncoderLayer(
        size.width, size.heads, size.hidden, 0.0, "gelu", batch_first=True, norm_first=size.pre_norm
    )
    norm = nn.LayerNorm(size.width) if size.pre_norm else None
    peer = nn.TransformerEncoder(layer, size.layers, norm, enable_nested_tensor=False)
    state = _affine("norm", model.final_norm) if model.final_norm else {}
    for index, block in enumerate(model.blocks):
        query, value = block.query, block.value
        weights = {
            "self_attn.in_proj_weight": _tensor(
                np.hstack([query.weight, block.key, value.weight]).T
            ),
            "self_attn.in_proj_bias": _tensor(np.hstack([query.bias, 0 * query.bias, value.bias])),
            **_affine("self_attn.out_proj", block.output),
            **_affine("linear1", block.expand),
            **_affine("linear2", block.contract),
            **_affine("norm1", block.attention_norm),
            **_affine("norm2", block.feed_forward_norm),
        }
        state |= {f"layers.{index}.{name}": tensor for name, tensor in weights.items()}
    peer.load_state_dict(state)
    return peer


class Classifier(nn.Module):
    """An `llr.Classifier` with the same weights, written as the paper describes it."""

    def __init__(self, model: llr.Classifier) -> None:
        super().__init__()
        body, dim = model.transformer, model.dim
        self.example, self.label, self.bias, self.query, self.query_bias = (
            nn.Parameter(_tensor(rows))
            for rows in np.split(np.asarray(body.embedding), [dim, dim + 1, dim + 2, 2 * dim + 2])
        )
        self.positions, self.encoder = nn.Parameter(_tensor(body.positions)), encoder(body)
        self.readout = nn.Linear(body.architecture.width, 1)
        self.load_state_dict(_affine("readout", body.readout), strict=False)

    def forward(self, xs: Tensor, ys: Tensor, query: Tensor) -> Tensor:
        examples = xs @ self.example + ys[..., None] * self.label + self.bias
        tokens = torch.cat([examples, (query @ self.query + self.query_bias)[:, None]], dim=1)
        return self.readout(self.encoder(tokens + self.positions)[:, -1])[:, 0]


class Regressor(nn.Module):
    """A `diversity.Regressor` with the same weights, on transformers' GPT-2 as is usual."""

    def __init__(self, model: diversity.Regressor) -> None:
        import transformers

        super().__init__()
        body, size = model.transformer, model.transformer.architecture
        config = transformers.GPT2Config(
            vocab_size=1,
            bos_token_id=None,
            eos_token_id=None,
            n_positions=size.length,
            n_embd=size.width,
            n_layer=size.layers,
            n_head=size.heads,
            n_inner=size.hidden,
            activation_function="gelu",
            resid_pdrop=0.0,
            embd_pdrop=0.0,
            attn_pdrop=0.0,
            use_cache=False,
        )
        self.embedding = nn.Parameter(_tensor(body.embedding))
        self.gpt2, self.readout = transformers.GPT2Model(config), nn.Linear(size.width, 1)
        state = {"embedding": self.embedding, "gpt2.wte.weight": self.gpt2.wte.weight}
        state |= {"gpt2.wpe.weight": _tensor(body.positions)}
        state |= _affine("gpt2.ln_f", body.final_norm) | _affine("readout", body.readout)
        for index, block in enumerate(body.blocks):
            query, value, name = block.query, block.value, f"gpt2.h.{index}"
            joined = Dense(
                np.hstack([query.weight, block.key, value.weight]),
                np.hstack([query.bias, 0 * query.bias, value.bias]),
            )
            maps = {"attn.c_attn": joined, "attn.c_proj": block.output}
            maps |= {"mlp.c_fc": block.expand, "mlp.c_proj": block.contract}
            for part, dense in maps.items():
                # GPT-2 stores its matrices as we do, and not transposed as nn.Linear does.
                state |= _affine(f"{name}.{part}", Dense(dense.weight.T, dense.bias))
            state |= _affine(f"{name}.ln_1", block.attention_norm)
            state |= _affine(f"{name}.ln_2", block.feed_forward_norm)
        self.load_state_dict(state)

    def forward(self, xs: Tensor, ys: Tensor) -> Tensor:
        labels = nn.functional.pad(ys[..., None], (0, xs.shape[-1] - 1))
        tokens = torch.stack([xs, labels], dim=2).flatten(1, 2)[:, :-1]
        states = self.gpt2(inputs_embeds=tokens @ self.embedding).last_hidden_state
        return self.readout(states)[:, ::2, 0]


class Trainer:
    """Part III's optimiser and schedule."""

    def __init__(self, model: nn.Module, recipe: llr.Recipe) -> None:
        self.model = model
        self.optimizer = torch.optim.AdamW(model.parameters(), weight_decay=1e-4, fused=True)
        self.schedule = torch.optim.lr_scheduler.OneCycleLR(
            self.optimizer, recipe.learning_rate, recipe.steps + 1, cycle_momentum=False
        )

    def step(self, xs: Tensor, ys: Tensor, query: Tensor, label: Tensor) -> float:
        loss = nn.functional.binary_cross_entropy_with_logits(self.model(xs, ys, query), label)
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.schedule.step()
        return loss.item()


def tensors(episodes: llr.Episodes) -> tuple[Tensor, ...]:
    """What `Trainer.step` takes."""
    return tuple(map(_tensor, episodes[:4]))
