"""The part of a run that comes before its first step: a config's `episodes` and `offline_updates`."""

import sys
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

from stable_baselines3.common.logger import HumanOutputFormat, KVWriter, Logger

from sb3_dreamer.callbacks.checkpoint_folder import CheckpointFolder
from sb3_dreamer.dreamer import Dreamer
from sb3_dreamer.experiments.config import Config
from sb3_dreamer.experiments.folder import LinesOutput, RunFolder, abandon_rows_after
from sb3_dreamer.experiments.keys import RUN_DEFAULTS
from sb3_dreamer.nn import ranks
from sb3_dreamer.training.loop import offline_updates
from sb3_dreamer.utils.signals import Overdue, StopSignals

_CHECKPOINT_EVERY, _LOG_EVERY = 2000, 500


def refuse_late_changes(model: Dreamer, before: Mapping[str, Any], config: Config) -> None:
    """A resumed run, whose config was `before`, cannot change the parts that it has finished."""
    for key in ("start_from", "episodes", *(["offline_updates"] if model.num_timesteps else [])):
        if (old := before.get(key, RUN_DEFAULTS[key])) != config[key]:
            raise ValueError(f"The run began with {key}={old!r}, and is past that part. Give another --run-dir.")


def load_episodes(model: Dreamer, config: Config) -> None:
    """A resumed run has them in its replay already."""
    if config["episodes"] is not None and not model.num_timesteps and not model.replay_buffer.size():
        model.load_episodes(config["episodes"])


def updates_left(model: Dreamer, config: Config) -> int:
    return 0 if model.num_timesteps else max(0, config["offline_updates"] - model.trainer.n_updates)


def learn(model: Dreamer, config: Config, folder: RunFolder, checkpoints: CheckpointFolder) -> bool:
    """Returns whether it has finished, or was stopped by SIGTERM. It has a log of its own, whose steps are updates."""
    if not updates_left(model, config):
        return True
    outputs: list[KVWriter] = []
    if not ranks.rank():
        abandon_rows_after(log := folder.path / "offline.jsonl", model.trainer.n_updates)
        outputs = [LinesOutput(log), HumanOutputFormat(sys.stdout)] if model.verbose else [LinesOutput(log)]
    online = model.logger
    model.set_logger(Logger(None, outputs))
    # Ranks must all stop at the same update, so none of them may be interrupted.
    with StopSignals(insist=ranks.count() == 1) as signals:
        with suppress(Overdue):
            # An update that is skipped does not count, so one pass may leave some to make.
            while updates_left(model, config) and ranks.all_agree(not signals.received):
                _update(model, config["offline_updates"], checkpoints, signals)
            signals.settle()
        if not checkpoints.is_up_to_date(model):
            checkpoints.save(model)
    model.set_logger(online)
    return ranks.all_agree(not signals.received)


def _update(model: Dreamer, total: int, checkpoints: CheckpointFolder, signals: StopSignals) -> None:
    with closing(offline_updates(model, model.trainer.n_updates, total, _LOG_EVERY)) as updates:
        for _ in updates:
            if not ranks.all_agree(not signals.received):
                return
            if model.trainer.n_updates % _CHECKPOINT_EVERY == 0:
                checkpoints.save(model)
