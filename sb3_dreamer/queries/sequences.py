"""Observations and actions that the user supplies, as tensors over time."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sb3_dreamer.nn.runtime import default_modes
from sb3_dreamer.policies import DreamerPolicy
from sb3_dreamer.world.specs import Batch


class Sequences(NamedTuple):
    observation: dict[str, Tensor]
    """(P, B, ...)"""
    action: Tensor
    """(L, B, A), encoded. Action t is taken after observation t."""
    batched: bool

    @property
    def observed_steps(self) -> int:
        return len(next(iter(self.observation.values())))

    def tiled(self, copies: int) -> "Sequences":
        """The whole batch that many times over, along the batch axis."""
        observation = {key: torch.cat([x] * copies, 1) for key, x in self.observation.items()}
        return Sequences(observation, torch.cat([self.action] * copies, 1), True)


def _steps(values: Any, name: str) -> list[Any]:
    """A list over time, from a list or an array, or from a dict of them."""
    try:
        if isinstance(values, Mapping):
            parts = [_steps(part, name) for part in values.values()]
            return [dict(zip(values, step, strict=True)) for step in zip(*parts, strict=True)]
        return list(values)
    except (TypeError, ValueError):
        raise ValueError(
            f"{name} must be a list over time, an array with time first, or a dict of equally long ones."
        ) from None


@default_modes()
def read(policy: DreamerPolicy, observations: Any, actions: Any) -> Sequences:
    seen = [policy.observation_codec.encode(step) for step in _steps(observations, "observations")]
    taken = [policy.action_codec.encode(step) for step in _steps(actions, "actions")]
    if not seen or len(taken) < len(seen) - 1:
        raise ValueError(
            f"There are {len(seen)} observations and {len(taken)} actions. At least one observation is needed, and an "
            "action between each two."
        )
    counts = [(len(next(iter(arrays.values()))), batched) for arrays, batched in seen]
    counts += [(len(array), batched) for array, batched in taken]
    if len(set(counts)) > 1:
        found = sorted({str(count) if batched else "no batch" for count, batched in counts})
        raise ValueError(f"All observations and actions must have the same batch size, but have {' and '.join(found)}.")
    (count, batched), device = counts[0], policy.device
    observation = {
        key: torch.from_numpy(np.stack([arrays[key] for arrays, _ in seen])).to(device) for key in seen[0][0]
    }
    action = np.array([array for array, _ in taken], np.float32).reshape(
        len(taken), count, policy.action_codec.spec.size
    )
    return Sequences(observation, torch.from_numpy(action).to(device), batched)


@default_modes()
def as_batch(
    policy: DreamerPolicy, sequences: Sequences, rewards: ArrayLike | None = None, terminated: ArrayLike | None = None
) -> Batch:
    """The observed part as episodes from their start. `rewards` and `terminated` have an entry for each step in it."""
    steps, count = next(iter(sequences.observation.values())).shape[:2]
    shape, device = (steps - 1, count) if sequences.batched else (steps - 1,), policy.device

    def on_arrival(values: ArrayLike | None, name: str) -> Tensor:
        array = np.zeros(shape, np.float32) if values is None else np.array(values, np.float32)
        if array.shape != shape or not np.isfinite(array).all():
            raise ValueError(
                f"{name} must be finite numbers of shape {shape}, one for each action, not {values!r:.80}."
            )
        return torch.cat([torch.zeros(1, count), torch.from_numpy(array).view(steps - 1, count)]).to(device)

    is_terminal = on_arrival(terminated, "terminated") != 0
    if is_terminal[:-1].any():
        raise ValueError("Only a sequence's last step may be terminated. Pass what follows as a sequence of its own.")
    action = torch.cat([sequences.action.new_zeros(1, *sequences.action.shape[1:]), sequences.action[: steps - 1]])
    is_first = (torch.arange(steps, device=device) == 0)[:, None].repeat(1, count)
    start = torch.zeros(count, policy.agent.sizes.feature, device=device)
    reward = on_arrival(rewards, "rewards")
    return Batch(sequences.observation, action, reward, is_first, is_terminal.clone(), is_terminal, start)


def training_batch(
    policy: DreamerPolicy, observations: Any, actions: Any, rewards: ArrayLike, terminated: ArrayLike | None
) -> Batch:
    """See `Dreamer.train_on`."""
    given = read(policy, observations, actions)
    if not 0 < len(given.action) == given.observed_steps - 1:
        raise ValueError(
            f"train_on needs T actions and T + 1 observations, but got {len(given.action)} and {given.observed_steps}."
        )
    return as_batch(policy, given, rewards, terminated)
