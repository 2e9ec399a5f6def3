"""The `rollout/` and `time/` figures, under SB3's names."""

import sys
import time
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import safe_mean

from sb3_dreamer.envs.contract import is_episode_record
from sb3_dreamer.replay import SequenceReplayBuffer
from sb3_dreamer.training.summary import exploration_name
from sb3_dreamer.training.trainer import Trainer


def with_readable_episodes(infos: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Without an "episode" that is not a Monitor's, such as an environment's own count."""
    return [info if is_episode_record(info.get("episode")) else {**info, "episode": None} for info in infos]


def with_episode_costs(infos: list[dict[str, Any]], buffer: SequenceReplayBuffer) -> list[dict[str, Any]]:
    """With its "cost" in the record of each episode that the newest stored step has ended, if costs are stored."""
    if "cost" not in buffer.columns:
        return infos
    costs = buffer.read("episode_cost", np.array(buffer.newest_rows)).tolist()
    return [
        info | {"episode": {**info["episode"], "cost": cost}} if info["episode"] else info
        for info, cost in zip(infos, costs, strict=True)
    ]


def record_rollouts(model: BaseAlgorithm, trainer: Trainer) -> None:
    record = model.logger.record
    if model.ep_info_buffer:
        record("rollout/ep_rew_mean", safe_mean([info["r"] for info in model.ep_info_buffer]))
        record("rollout/ep_len_mean", safe_mean([info["l"] for info in model.ep_info_buffer]))
        if costs := [info["cost"] for info in model.ep_info_buffer if "cost" in info]:
            record("rollout/ep_cost_mean", safe_mean(costs))
    if model.ep_success_buffer:
        record("rollout/success_rate", safe_mean(model.ep_success_buffer))
    if trainer.learner.agent.exploration.explores:
        collector = exploration_name(trainer.settings.exploration) if trainer.exploring else "task"
        record("rollout/collector", collector, exclude="tensorboard")
        record("rollout/exploring", int(trainer.exploring))
    if trainer.may_search and trainer.turns.finds_left:
        record("rollout/searching", int(trainer.searching))
    if trainer.takes_turns:
        record("rollout/explorer_share", trainer.turns.share)


def record_time(model: BaseAlgorithm, episodes: int, new_steps: int) -> None:
    """`new_steps` are those of this call of `learn`."""
    record, elapsed = model.logger.record, max((time.time_ns() - model.start_time) / 1e9, sys.float_info.epsilon)
    record("time/episodes", episodes, exclude="tensorboard")
    record("time/fps", int(new_steps / elapsed))
    record("time/time_elapsed", int(elapsed), exclude="tensorboard")
    record("time/total_timesteps", model.num_timesteps, exclude="tensorboard")


def dump_keeping_losses(model: BaseAlgorithm) -> None:
    """Writes the logs out. As after SB3's `learn`, the last `train/` figures can still be read from the logger."""
    logger = model.logger
    kept = [
        (key, x, logger.name_to_excluded[key]) for key, x in logger.name_to_value.items() if key.startswith("train/")
    ]
    model.dump_logs()
    for key, value, excluded in kept:
        logger.record(key, value, excluded)


def crossed_multiple(model: BaseAlgorithm, every: int) -> bool:
    """Whether the last step has taken `num_timesteps` to a multiple of `every`, or past one."""
    return model.num_timesteps // every > (model.num_timesteps - model.n_envs) // every
