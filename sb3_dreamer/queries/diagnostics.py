"""Figures that show where a world model is wrong, which its losses hide."""

import torch
from torch import Tensor

from sb3_dreamer.world.model import WorldModel
from sb3_dreamer.world.specs import Batch


@torch.no_grad()
def diagnostics(world: WorldModel, batch: Batch, feature: Tensor, posterior: Tensor) -> dict[str, float]:
    """From (T, B, ...) posterior states. A figure with no step to count is left out."""
    latent, rows, posterior = world.rssm.latent, feature.flatten(0, 1), posterior.flatten(0, 1)
    deter = rows[:, : world.rssm.deter]
    shared, cost = world.rssm.explain(deter, posterior, None)
    prior, entropy = world.rssm.prior(deter, shared=shared), latent.entropy(posterior)
    is_paid = ~batch.is_first.flatten()
    reward, true_reward = world.predict(rows)[0][is_paid], world.clipped(batch.reward.flatten())[is_paid]
    chance, terminal = world.terminal_chance(rows), batch.is_terminal.flatten()
    samples = {
        "posterior_entropy": entropy,
        "prior_entropy": latent.entropy(prior),
        "latent_cross_entropy": entropy + latent.kl(posterior, prior) + cost,
        "reward_error": (reward - true_reward).abs(),
        "reward_where_negative": reward[true_reward < 0],
        "reward_where_zero": reward[true_reward == 0],
        "reward_where_positive": reward[true_reward > 0],
        "continue_where_going_on": 1 - chance[~terminal],
        "continue_where_terminal": 1 - chance[terminal],
        "end_precision": terminal[chance > 0.5],
        "end_recall": chance[terminal] > 0.5,
    }
    return {name: float(x.float().mean()) for name, x in samples.items() if len(x)}
