"""Questions that a user puts to the world model, with observations and actions in the environment's own form."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sb3_dreamer.behavior.imagination import Imagined
from sb3_dreamer.nn.runtime import Runtime, default_modes
from sb3_dreamer.policies import DreamerPolicy
from sb3_dreamer.queries import sequences
from sb3_dreamer.queries.ends import stop_at_ends
from sb3_dreamer.spaces.observations import ObservationCodec
from sb3_dreamer.world.dreaming import dream


class Prediction(NamedTuple):
    """What `Dreamer.imagine` expects of each step, as (steps, ...), or (steps, batch, ...) for a batch.

    With `samples`, each array has one more axis in front, of that length. After a future has ended, it pays 0 and
    keeps its last observation.
    """

    observation: Any
    """An array, or a dict of them with flat keys. It is None if the representation has no decoder."""
    reward: np.ndarray
    terminated: np.ndarray
    """The probability that the step ends the episode, and 1 after the end."""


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
    feature, after_end = stop_at_ends(world, feature, draws)

    def shaped(x: Tensor) -> Tensor:
        x = x.unflatten(0, (len(feature), samples or 1, -1)).transpose(0, 1)
        x = x if given.batched else x[:, :, 0]
        return (x if samples else x[0]).contiguous().cpu()

    rows, after_end, codec = feature.flatten(0, 1), after_end.flatten(), policy.observation_codec
    decoded = codec.decode_predicted({key: shaped(x) for key, x in world.decode(rows, exact=True).items()})
    observation = next(iter(decoded.values()), None) if codec.bare or not decoded else decoded
    reward, chance = world.predict(rows)[0].masked_fill(after_end, 0), world.terminal_chance(rows)
    return Prediction(observation, shaped(reward).numpy(), shaped(chance.masked_fill(after_end, 1)).numpy())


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


@dataclass(frozen=True)
class RewardInSpace:
    """The reward function of `adapt`, which is shown observations within the space, in the units that `predict` takes.

    Two are equal if they have the same function.
    """

    function: Callable[[Imagined], Tensor]
    codec: ObservationCodec

    def __call__(self, imagined: Imagined) -> Tensor:
        return self.function(imagined._replace(decode=partial(self._decode, imagined.decode)))

    def _decode(self, decode: Callable[[Tensor], dict[str, Tensor]], feature: Tensor) -> dict[str, Tensor]:
        decoded = self.codec.clamp(decode(feature))
        for key in decoded.keys() & self.codec.ranges.keys():
            decoded[key] = decoded[key] + torch.tensor(np.array(self.codec.ranges[key][0], float)).to(decoded[key])
        return decoded
