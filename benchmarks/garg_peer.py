"""The field's usual script: transformers' GPT-2 in Garg et al.'s small configuration, with Adam."""

import numpy as np
import torch
import transformers
from torch import Tensor, nn

LAYERS, WIDTH, HEADS, BATCH = 3, 64, 2, 64


class Model(nn.Module):
    """GPT-2 between two linear maps, on interleaved inputs and labels."""

    def __init__(self, dim: int, points: int) -> None:
        super().__init__()
        # A vocabulary of one spares Adam the embedding that is never read.
        config = transformers.GPT2Config(
            vocab_size=1,
            bos_token_id=None,
            eos_token_id=None,
            n_positions=2 * points,
            n_embd=WIDTH,
            n_layer=LAYERS,
            n_head=HEADS,
            resid_pdrop=0.0,
            embd_pdrop=0.0,
            attn_pdrop=0.0,
            use_cache=False,
        )
        self.read_in, self.read_out = nn.Linear(dim, WIDTH), nn.Linear(WIDTH, 1)
        self.gpt2 = transformers.GPT2Model(config)

    def forward(self, xs: Tensor, ys: Tensor) -> Tensor:
        labels = nn.functional.pad(ys[..., None], (0, xs.shape[-1] - 1))
        tokens = torch.stack([xs, labels], dim=2).flatten(1, 2)
        states = self.gpt2(inputs_embeds=self.read_in(tokens)).last_hidden_state
        return self.read_out(states)[:, ::2, 0]

    def predict(self, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
        """The model as a learner."""
        device = self.read_in.weight.device
        with torch.inference_mode():
            return self(*(torch.tensor(part, device=device) for part in (xs, ys))).cpu().numpy()


def train(dim: int, points: int, steps: int, rate: float, device: str) -> Model:
    """Train on noiseless linear regression, with standard normal inputs and weights."""
    torch.manual_seed(0)
    # XLA does so too. Subnormal numbers would slow a CPU down.
    torch.set_flush_denormal(True)
    model = Model(dim, points).to(device)
    optimizer = torch.optim.Adam(model.parameters(), rate, fused=True)
    for _ in range(steps):
        xs = torch.randn(BATCH, points, dim, device=device)
        ys = (xs @ torch.randn(BATCH, dim, 1, device=device))[..., 0]
        loss = nn.functional.mse_loss(model(xs, ys), ys)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    # On a GPU this waits for the last step.
    loss.item()
    return model
