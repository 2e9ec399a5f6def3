"""Observations and actions that the user supplies, as tensors over time."""

from collections.abc import Iterable, Mapping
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


def _batch_size(sizes: Iterable[int | None], name: str) -> int | None:
    """The one size that all have. None stands for no batch."""
    if len(found := set(sizes)) > 1:
        listed = " and ".join(sorted("no batch" if size is None else str(size) for size in found))
        raise ValueError(f"All {name} must have the same batch size, but have {listed}.")
    return next(iter(found), None)


def read_observations(policy: DreamerPolicy, observations: Any) -> tuple[dict[str, Tensor], int | None]:
    """(P, B, ...) by key, and B, or None if they are no batch."""
    seen = [policy.observation_codec.encode(step) for step in _steps(observations, "observations")]
    if not seen:
        raise ValueError("There are 0 observations. At least one observation is needed.")
    sizes = (len(next(iter(arrays.values()))) if batched else None for arrays, batched in seen)
    size = _batch_size(sizes, "observations")
    stacked = {key: np.stack([arrays[key] for arrays, _ in seen]) for key in seen[0][0]}
    return {key: torch.from_numpy(x).to(policy.device) for key, x in stacked.items()}, size


def read_actions(policy: DreamerPolicy, actions: Any) -> tuple[Tensor, int | None]:
    """(L, B, A), encoded, and B, or None if they are no batch."""
    shape = policy.action_space.shape
    if isinstance(actions, np.ndarray) and actions.size and actions.ndim > 1 and actions.shape[2:] == shape:
        # A batch of plans is encoded in one call.
        encoded = policy.action_codec.encode(actions.reshape(-1, *actions.shape[2:]))[0].reshape(*actions.shape[:2], -1)
        return torch.from_numpy(np.ascontiguousarray(encoded)).to(policy.device), actions.shape[1]
    steps = _steps(actions, "actions")
    if any(getattr(step, "size", None) == 0 for step in steps):
        raise ValueError("The actions are an empty batch.")
    taken = [policy.action_codec.encode(step) for step in steps]
    size = _batch_size((len(array) if batched else None for array, batched in taken), "actions")
    stacked = np.array([array for array, _ in taken], np.float32)
    stacked = stacked.reshape(len(taken), size or 1, policy.action_codec.spec.size)
    return torch.from_numpy(stacked).to(policy.device), size


def require_actions_between(observations: int, actions: int) -> None:
    if actions < observations - 1:
        raise ValueError(
            f"There are {observations} observations and {actions} actions. An action is needed between each two."
        )


@default_modes()
def read(policy: DreamerPolicy, observations: Any, actions: Any) -> Sequences:
    (observation, size), (action, action_size) = read_observations(policy, observations), read_actions(policy, actions)
    if len(action):
        _batch_size((size, action_size), "observations and actions")
    given = Sequences(observation, action.expand(-1, size or 1, -1), size is not None)
    require_actions_between(given.observed_steps, len(action))
    return given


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
