"""The parts of the world model that keep its spreads right."""

import pytest
import torch
from torch import nn

from sb3_dreamer.config import ModelSettings
from sb3_dreamer.nn.layers import Style
from sb3_dreamer.world.overfitting import Overfitting
from sb3_dreamer.world.rssm import RSSM
from tests.support import runtime, tiny


@pytest.mark.parametrize(("shared", "deviation"), [(2, 1.0), (0, 8**-0.5)])
def test_variables_that_tell_of_one_chance_vary_together_only_with_shared_noise(shared, deviation):
    """Eight variables each hold the same unit normal. Drawn independently, their mean varies far too little."""
    sizes = {"deter": 4, "hidden": 32, "variables": 8, "prior_layers": 1}
    settings = ModelSettings(cell="light", latent="normal", shared_noise=shared, free_nats=0, **sizes)
    rssm, draws = RSSM(1, 1, settings, Style("none")), runtime()
    optimizer = torch.optim.Adam(rssm.parameters(), 1e-2)
    for _ in range(400):
        posterior = torch.cat([draws.normal(128, 1).expand(-1, 8), torch.full((128, 8), -9.0)], -1)
        losses, _ = rssm.losses(torch.zeros(128, 12), posterior, None, rssm.prior_noise(draws, 1, 128).at(0).shared)
        optimizer.zero_grad()
        losses["prior"].mean().backward()
        optimizer.step()
    noise = rssm.prior_noise(draws, 1, 4000).at(0)
    drawn = rssm.latent.sample(rssm.prior(torch.zeros(4000, 4), shared=noise.shared), noise.latent)
    assert drawn.mean(1).std().item() == pytest.approx(deviation, rel=0.15)


@pytest.mark.parametrize(("new_error", "kept"), [(1.0, 1.0), (0.0, 1.0), (3.0, 0.99)])
def test_weights_decay_only_while_new_windows_are_predicted_worse(new_error, kept):
    watch, layer, still = Overfitting(0.01), nn.Linear(2, 2), nn.Linear(2, 2).requires_grad_(False)
    before = [x.clone() for x in (layer.weight, layer.bias, still.weight)]
    for _ in range(200):
        watch.measure(torch.tensor([[new_error, 1.0, 1.0]]), torch.tensor([True, False, False]))
        watch.measure(torch.tensor([[9.0, 9.0, 0.0]]), torch.tensor([False, False, False]))
    watch.shrink([layer, still])
    torch.testing.assert_close([layer.weight, layer.bias, still.weight], [kept * before[0], *before[1:]])


@pytest.mark.parametrize("at_once", [1, 8, 32])
def test_the_gap_does_not_depend_on_how_many_new_windows_come_at_once(at_once):
    watch = Overfitting(0.01)
    for new in [32, *[0, at_once] * (64 // at_once)]:
        fresh = torch.arange(32) < new
        watch.measure(5.0 + fresh[None], fresh)
    assert watch.gap.item() == pytest.approx(1 - 0.99**64, rel=1e-4)


def test_each_new_window_is_fresh_once():
    buffer = tiny(learning_starts=1000).learn(50).replay_buffer
    batches = [buffer.sample(3) for _ in range(6)]
    fresh = [row for windows in batches for row in windows.rows[:, windows.fresh].flatten()]
    assert len(fresh) == len(set(fresh)) == 40
    assert not batches[-1].fresh.any()
