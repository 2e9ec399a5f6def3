"""Questions that a user puts to the world model, with observations and actions in the environment's own form."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sb3_dreamer.data import sequences
from sb3_dreamer.nn.runtime import Runtime, default_modes
from sb3_dreamer.policies import DreamerPolicy
from sb3_dreamer.world.dreaming import dream


class Prediction(NamedTuple):
    """What `Dreamer.imagine` expects of each step, as (steps, ...), or (steps, batch, ...) for a batch.

    With `samples`, each array has one more axis in front, of that length.
    """

    observation: Any
    """An array, or a dict of them with flat keys. It is None if the representation has no decoder."""
    reward: np.ndarray
    terminated: np.ndarray
    """The chance that the step ends the episode."""


@default_modes()
@torch.no_grad()
def imagine(
    policy: DreamerPolicy, observations: Any, actions: Any, deterministic: bool, samples: int | None
) -> Prediction:
    """See `Dreamer.imagine`."""
    given, world = sequences.read(policy, observations, actions), policy.agent.settled.world
    if len(given.action) < (watched := given.observed_steps):
        raise ValueError(f"{watched} observations need at least {watched} actions, so that one is left to predict.")
    tiled = given.tiled(samples or 1)
    draws = None if deterministic and samples is None else policy.draws
    feature = dream(world, sequences.as_batch(policy, tiled), tiled.action[watched - 1 :], draws)[watched:]

    def array(x: Tensor) -> np.ndarray:
        x = x.unflatten(0, (len(feature), samples or 1, -1)).transpose(0, 1)
        x = x if given.batched else x[:, :, 0]
        return (x if samples else x[0]).contiguous().cpu().numpy()

    rows, codec = feature.flatten(0, 1), policy.observation_codec
    decoded = codec.decode({key: array(x) for key, x in world.decode(rows, exact=True).items()})
    observation = next(iter(decoded.values()), None) if codec.bare or not decoded else decoded
    return Prediction(observation, array(world.predict(rows)[0]), array(world.terminal_chance(rows)))


@default_modes()
def intrinsic_reward(policy: DreamerPolicy, observations: Any, actions: Any) -> np.ndarray:
    """See `Dreamer.intrinsic_reward`."""
    given, agent = sequences.read(policy, observations, actions), policy.agent
    if not len(given.action):
        raise ValueError("intrinsic_reward needs at least one action.")
    # Explorers learn from sampled states, so modes would be strange to them. The same call draws the same again.
    draws = Runtime(policy.device)
    draws.generator.manual_seed(0)
    feature = dream(agent.world, sequences.as_batch(policy, given), given.action[given.observed_steps - 1 :], draws)
    reward = agent.intrinsic_reward(feature, given.action, draws).cpu().numpy()
    return reward if given.batched else reward[:, 0]
