"""The part of a run that comes before its first step: a config's `episodes` and `offline_updates`."""

import sys
from collections.abc import Mapping
from typing import Any

from stable_baselines3.common.logger import HumanOutputFormat, KVWriter, Logger

from sb3_dreamer.callbacks.checkpoint_folder import CheckpointFolder
from sb3_dreamer.dreamer import Dreamer
from sb3_dreamer.experiments.config import Config
from sb3_dreamer.experiments.folder import LinesOutput, RunFolder
from sb3_dreamer.experiments.keys import OF_THE_RUN
from sb3_dreamer.nn import ranks

_CHECKPOINT_EVERY = 2000


def refuse_late_changes(model: Dreamer, before: Mapping[str, Any], config: Config) -> None:
    """For a resumed run, which was given `before`."""
    for key in ("episodes", "offline_updates") if model.num_timesteps else ("episodes",):
        if (old := before.get(key, OF_THE_RUN[key])) != config[key]:
            raise ValueError(f"The run began with {key}={old!r}, and is past that part. Give another --run-dir.")


def load_episodes(model: Dreamer, config: Config) -> None:
    """A resumed run has them in its replay already."""
    if config["episodes"] is not None and not model.num_timesteps and not model.replay_buffer.size():
        model.load_episodes(config["episodes"])


def updates_left(model: Dreamer, config: Config) -> int:
    return 0 if model.num_timesteps else max(0, config["offline_updates"] - model.trainer.n_updates)


def learn(model: Dreamer, config: Config, folder: RunFolder, checkpoints: CheckpointFolder) -> None:
    """It has a log of its own, whose steps are updates."""
    if not updates_left(model, config):
        return
    outputs: list[KVWriter] = [] if ranks.rank() else [LinesOutput(folder.path / "offline.jsonl")]
    online = model.logger
    model.set_logger(Logger(None, [*outputs, HumanOutputFormat(sys.stdout)] if model.verbose else outputs))
    while left := updates_left(model, config):
        # A schedule runs its course over one call.
        model.learn_offline(left if callable(model.learning_rate) else min(left, _CHECKPOINT_EVERY))
        checkpoints.save(model)
    model.set_logger(online)
