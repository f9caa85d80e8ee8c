import equinox as eqx
import jax
import numpy as np
import pytest
import torch

import manual_code
import torch_peer
from iclab import llr
from iclab.core import training
from iclab.core.transformer import Architecture
from iclab.llr import pretraining
from transformer_oracle import scrambled

pytestmark = pytest.mark.usefixtures("optimised")


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("pre_norm", [False, True])
def test_the_layers_are_pytorchs(causal, pre_norm):
    model = scrambled(Architecture(3, 2, 7, 2, 8, 2, 12, causal, pre_norm))
    tokens = np.random.default_rng(0).normal(size=(7, 3)).astype(np.float32)
    embedded = torch.tensor(tokens @ np.asarray(model.embedding) + np.asarray(model.positions))
    mask = torch.nn.Transformer.generate_square_subsequent_mask(7) if causal else None
    stream = torch_peer.encoder(model)(embedded[None], mask)[0].detach().numpy()
    np.testing.assert_allclose(eqx.filter_jit(model)(tokens), model.readout(stream), atol=1e-5)


def test_training_follows_pytorchs_on_the_same_batches():
    # PyTorch counts the warm-up one step shorter, so the two agree closely but not to rounding.
    recipe = llr.Recipe(steps=100, batch=16, learning_rate=3e-3, width=16, hidden=32)
    task = llr.Variance(dim=4, examples=6)
    job, episodes = recipe.job(jax.random.key(0), task), task.sample(jax.random.key(1), 16)
    job = job._replace(loss=lambda model, _: pretraining.cross_entropy(model, episodes))
    ours = training.train(job, progress=False).losses

    trainer = torch_peer.Trainer(torch_peer.Classifier(job.model), recipe)
    theirs = [trainer.step(*torch_peer.tensors(episodes)) for _ in range(recipe.steps)]
    np.testing.assert_allclose(ours[:2], theirs[:2], rtol=1e-5)
    np.testing.assert_allclose(ours, theirs, atol=0.02)
    assert ours[-1] < ours[0] / 4


def test_the_manual_evaluates_a_pytorch_model():
    (code,) = (code for code in manual_code.blocks("lab", "python") if "import torch" in code)
    assert "assert " in code
    exec(code, {})
