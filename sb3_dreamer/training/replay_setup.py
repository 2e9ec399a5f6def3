"""The replay that fits a policy, and recorded episodes on their way in and out of it."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.vec_env import VecEnv

from sb3_dreamer.config import Settings
from sb3_dreamer.config.validation import check_keys
from sb3_dreamer.envs.vector import FromVectorEnv
from sb3_dreamer.io.episodes import read_episodes, write_episode
from sb3_dreamer.policies import DreamerPolicy
from sb3_dreamer.replay import SequenceReplayBuffer
from sb3_dreamer.replay.hindsight import Goals, HindsightReplayBuffer
from sb3_dreamer.replay.store import Column
from sb3_dreamer.training.env_lock import env_lock
from sb3_dreamer.training.env_setup import innermost
from sb3_dreamer.utils.signals import HeldSignals
from sb3_dreamer.world.goals import ACHIEVED, DESIRED
from sb3_dreamer.world.specs import ObservationSpec

Specs = dict[str, ObservationSpec]

BUFFER_OPTIONS = ["folder", "compress", "sampler_class", "sampler_kwargs"]
_HER = (HerReplayBuffer, "HerReplayBuffer")
_HER_OPTIONS = ["n_sampled_goal", "goal_selection_strategy", "copy_info_dict"]


def stored_state(policy: DreamerPolicy, feature: np.ndarray) -> dict[str, np.ndarray]:
    """What the replay keeps of (..., F) latent states."""
    return {key: x.numpy() for key, x in policy.agent.world.rssm.pack(torch.from_numpy(feature)).items()}


def with_goal_marked(specs: Specs, buffer_class: Any, settings: Settings) -> Specs:
    """Under HER a goal is kept from the dynamics, unless it is an image, or is not embedded as it is."""
    own_encoder = settings.policy_kwargs.has_extractor or settings.representation == "separation"
    has_goals = buffer_class in _HER and {ACHIEVED, DESIRED} <= specs.keys()
    if own_encoder or settings.model_kwargs.embed_dropout or not has_goals:
        return specs
    return specs | {DESIRED: replace(specs[DESIRED], is_goal=specs[DESIRED].kind != "image")}


def new_buffer(policy: DreamerPolicy, n_envs: int, buffer_class: Any, options: dict[str, Any]) -> SequenceReplayBuffer:
    settings, sizes, codec = policy.settings, policy.agent.sizes, policy.observation_codec
    buffer_class = buffer_class or SequenceReplayBuffer
    if buffer_class in _HER:
        buffer_class = HindsightReplayBuffer
        check_keys(options, [*BUFFER_OPTIONS, *_HER_OPTIONS], "replay_buffer_kwargs")
    if not (isinstance(buffer_class, type) and issubclass(buffer_class, SequenceReplayBuffer)):
        raise TypeError(
            "replay_buffer_class must be a subclass of SequenceReplayBuffer, or SB3's HerReplayBuffer, but is "
            f"{buffer_class}."
        )
    if buffer_class is SequenceReplayBuffer:
        check_keys(options, BUFFER_OPTIONS, "replay_buffer_kwargs")
    state = stored_state(policy, np.zeros(sizes.feature, np.float32))
    buffer = buffer_class(
        settings.buffer_size,
        {key: Column(spec.shape, codec.dtypes[key]) for key, spec in codec.specs.items()},
        sizes.action.size,
        {key: Column(x.shape, x.dtype) for key, x in state.items()},
        n_envs,
        settings.batch_length,
        settings.schedule_kwargs,
        **options,
    )
    if sizes.action.groups:
        buffer.store_discrete_actions(sizes.action, bool(settings.policy_kwargs.action_masks))
    if settings.cost_limit is not None:
        buffer.store_costs()
    return buffer


def with_compute_reward(
    buffer: SequenceReplayBuffer, env: VecEnv | None, policy: DreamerPolicy
) -> SequenceReplayBuffer:
    """Returns the buffer. If it relabels goals, it first gets this environment's `compute_reward`."""
    if not isinstance(buffer, HindsightReplayBuffer) or env is None:
        return buffer
    if buffer.goals is None or buffer.goals.compute_reward != _ComputeReward(env):
        with env_lock(env):
            repeat = (env.has_attr("summed_steps") and env.get_attr("summed_steps")[0]) or 1
            goals = Goals(_ComputeReward(env), policy.observation_codec, repeat)
            if not env.has_attr("compute_reward"):
                raise ValueError(
                    "HerReplayBuffer needs the environment's compute_reward(achieved_goal, desired_goal, info)."
                )
        buffer.goals = goals
    return buffer


@dataclass(frozen=True)
class _ComputeReward:
    env: VecEnv

    def __call__(self, *batch: np.ndarray) -> Any:
        # A Gymnasium vector environment cannot call one copy alone.
        indices = None if isinstance(innermost(self.env), FromVectorEnv) else [0]
        with env_lock(self.env):
            return self.env.env_method("compute_reward", *batch, indices=indices)[0]


def load_episodes(buffer: SequenceReplayBuffer, policy: DreamerPolicy, data: Any) -> None:
    """Reads them twice, so that a faulty one is found before any is added, and no more than one is in memory."""
    rows = sum(len(episode.reward) + 1 for episode in read_episodes(data, policy))
    if rows > buffer.buffer_size:
        raise ValueError(f"The episodes take {rows:,} rows, but buffer_size is {buffer.buffer_size:,}. Raise it.")
    for episode in read_episodes(data, policy):
        buffer.add_episode(episode)


def save_episodes(buffer: SequenceReplayBuffer, policy: DreamerPolicy, folder: str | os.PathLike) -> None:
    if any(Path(folder).glob("*.npz")):
        raise FileExistsError(f"{folder} holds episodes already, which would be mixed with these. Give a new folder.")
    # No file gets its name until all are written, so that a failure leaves no part of the data set.
    staged: list[Path] = []
    try:
        for number, episode in enumerate(buffer.episodes()):
            staged.append(Path(folder, f"{number:07d}.partial"))
            write_episode(staged[-1], episode, policy)
        with HeldSignals():
            for path in staged:
                path.rename(path.with_suffix(".npz"))
    finally:
        for path in staged:
            path.unlink(missing_ok=True)
