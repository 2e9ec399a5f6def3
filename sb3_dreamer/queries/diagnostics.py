"""Figures that show where a world model is wrong, which its losses hide."""

import numpy as np
import torch
from torch import Tensor

from sb3_dreamer.replay import SequenceReplayBuffer
from sb3_dreamer.world.model import WorldModel
from sb3_dreamer.world.specs import Batch


@torch.no_grad()
def diagnostics(world: WorldModel, batch: Batch, feature: Tensor, posterior: Tensor) -> dict[str, float]:
    """From (T, B, ...) posterior states. A figure with no step to count is left out."""
    latent, rows, posterior = world.rssm.latent, feature.flatten(0, 1), posterior.flatten(0, 1)
    deter = rows[:, : world.rssm.deter]
    shared, cost = world.rssm.infer_shared_noise(deter, posterior, None)
    prior, entropy = world.rssm.prior(deter, shared=shared), latent.entropy(posterior)
    is_paid = ~batch.is_first.flatten()
    reward, true_reward = world.predict(rows)[0][is_paid], world.clipped(batch.reward.flatten())[is_paid]
    chance, terminal = world.terminal_probability(rows), batch.is_terminal.flatten()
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
    figures = {name: float(x.float().mean()) for name, x in samples.items() if len(x)}
    for key, x in batch.observation.items():
        figures[f"obs_{key}_spread"] = _spread(x.flatten(0, 1), world.inputs.given[key].kind == "symbols")
    if len(reward):
        figures["reward_spread"] = spread = _spread(true_reward)
        if spread:
            figures["reward_explained"] = 1 - float((reward - true_reward).square().mean()) / spread**2
    return figures


def _spread(x: Tensor, symbols: bool = False) -> float:
    """The error of always predicting the mean of (N, ...) values, or the commonest of symbols."""
    if symbols:
        return float((x != x.mode(0).values).float().mean())
    return float((x if x.is_floating_point() else x.float()).var(0, correction=0).mean().sqrt())


def unusual_rewards(buffer: SequenceReplayBuffer) -> int:
    """The stored steps that do not pay the median reward. What follows a terminal step counts as one that pays 0."""
    rows = np.arange(buffer.rows.start, buffer.rows.stop)
    rows = rows[~buffer.read("is_first", rows)]
    rewards = np.append(buffer.read("reward", rows), np.zeros(buffer.read("is_terminal", rows).sum()))
    return int(np.count_nonzero(rewards != np.quantile(rewards, 0.5, method="lower"))) if len(rows) else 0
