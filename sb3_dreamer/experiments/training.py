"""A run in a folder, from its start or from its latest checkpoint."""

import functools
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import HumanOutputFormat, KVWriter, Logger, TensorBoardOutputFormat
from stable_baselines3.common.vec_env import VecEnv
from torch.utils.tensorboard import SummaryWriter

from sb3_dreamer.algorithm import torchrun
from sb3_dreamer.algorithm.env_setup import offers_masks
from sb3_dreamer.algorithm.logs import passed
from sb3_dreamer.benchmarks.clock import resident_mb
from sb3_dreamer.callbacks.checkpoints import ResumeCallback
from sb3_dreamer.callbacks.report import ReportCallback
from sb3_dreamer.configure.arguments import resolve, to_plain, traits_of
from sb3_dreamer.configure.ignored import reasons
from sb3_dreamer.data.episodes import write_episode
from sb3_dreamer.dreamer import Dreamer
from sb3_dreamer.envs import make_env
from sb3_dreamer.experiments.config import Config
from sb3_dreamer.experiments.folder import LinesOutput, RunFolder, append_line, read_lines
from sb3_dreamer.experiments.playing import Camera, play
from sb3_dreamer.nn import ranks
from sb3_dreamer.spaces.actions import ActionCodec
from sb3_dreamer.utils.imports import import_classes

# Every evaluation meets the same episodes, whose seeds no training environment is likely to have.
_EVALUATION_SEED = 2**30


@dataclass(frozen=True)
class Options:
    seed: int | None
    device: str
    checkpoint_every: int
    eval_every: int
    eval_episodes: int
    log_every: int
    videos: Literal["none", "eval", "all"]
    save_episodes: bool
    quiet: bool


def filmable(env_id: str, options: Mapping[str, Any]) -> gym.Env:
    return Camera(make_env(env_id, **{key: x for key, x in options.items() if key != "subprocess"}))


class _Checkpoints(ResumeCallback):
    """Also keeps the run's clock, and its latest model where users look for it."""

    def __init__(self, folder: RunFolder, every: int) -> None:
        super().__init__(folder.checkpoints, every)
        self.latest, self.started = folder.model, time.monotonic()

    def seconds(self) -> float:
        """The time that the run has taken, in all of its parts."""
        return self._notes.get("seconds", 0) + time.monotonic() - self.started

    def _save(self) -> None:
        self._notes["seconds"], self.started = self.seconds(), time.monotonic()
        super()._save()
        if not ranks.rank():
            self.model.save(self.latest)


class _Progress(BaseCallback):
    """Logs and evaluates at intervals, and at the end."""

    model: Dreamer

    def __init__(
        self, folder: RunFolder, env: gym.Env, total: int, options: Options, clock: _Checkpoints, deterministic: bool
    ) -> None:
        super().__init__()
        self.deterministic = deterministic
        self.folder, self.env, self.total, self.options, self.clock = folder, env, total, options, clock
        self.best = max((row["mean_return"] for row in read_lines(folder.evaluations)), default=-np.inf)
        self.reports = ReportCallback(sys.maxsize, folder.reports)

    def _init_callback(self) -> None:
        self.reports.init_callback(self.model)

    def _on_step(self) -> bool:
        model, options, last = self.model, self.options, self.num_timesteps >= self.total
        evaluating = options.eval_episodes and (last or passed(model, options.eval_every))
        if evaluating:
            self._evaluate()
        if evaluating or last or passed(model, options.log_every):
            self.logger.record("time/memory_mb", round(resident_mb()))
            self.logger.record("time/seconds", round(self.clock.seconds(), 1))
            model.dump_logs()
        if evaluating and options.videos != "none":
            self.reports.report()
        return True

    def _evaluate(self) -> None:
        model, folder, options, steps = self.model, self.folder, self.options, self.num_timesteps
        if options.videos != "none":
            self.env.get_wrapper_attr("film_next_episode")(folder.videos / f"eval_{steps}.gif")
        if options.videos == "all":
            self.training_env.env_method("film_next_episode", folder.videos / f"train_{steps}.gif", indices=0)
        returns, lengths = [], []
        for i in range(options.eval_episodes):
            episode = play(model, self.env, _EVALUATION_SEED + i, self.deterministic)
            returns.append(float(episode.reward.sum(dtype=float)))
            lengths.append(len(episode.reward))
            if options.save_episodes:
                write_episode(folder.path / "episodes" / f"{steps:010d}_{i}.npz", episode, model.policy)
        mean = float(np.mean(returns))
        if mean > self.best:
            self.best = mean
            model.save(folder.best_model)
        row = {"steps": steps, "seconds": round(self.clock.seconds(), 1), "mean_return": mean}
        append_line(folder.evaluations, row | {"returns": returns, "lengths": lengths})
        self.logger.record("eval/mean_reward", mean)
        self.logger.record("eval/mean_ep_length", float(np.mean(lengths)))


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """The nested part of `new` that `old` does not have."""
    return {
        key: differences(old[key], value) if isinstance(value, dict) and isinstance(old.get(key), dict) else value
        for key, value in new.items()
        if key not in old or old[key] != value
    }


def _changes(before: Config, config: Config, env: VecEnv) -> dict[str, Any]:
    """What `Dreamer.load` must change. Both configs are resolved now, so a new release's defaults change nothing."""
    traits = traits_of(ActionCodec(env.action_space).spec, offers_masks(env))

    def resolved(config: Config) -> dict[str, Any]:
        arguments = config.arguments()
        others = {"stats_window_size": arguments.pop("stats_window_size", 100)}
        others["replay_buffer_kwargs"] = [arguments.pop("replay_buffer_kwargs", {})]  # Replaced whole, not merged.
        if callable(arguments.get("learning_rate")):
            others["learning_rate"] = config.values["learning_rate"]
            del arguments["learning_rate"]
        return to_plain(resolve(arguments, traits)) | others

    changes = differences(resolved(before), resolved(config))
    if isinstance(changes.get("learning_rate"), str):
        changes["learning_rate"] = config.arguments()["learning_rate"]
    if "replay_buffer_kwargs" in changes:
        changes["replay_buffer_kwargs"] = changes["replay_buffer_kwargs"][0]
    return changes


def _model(config: Config, folder: RunFolder, env: VecEnv, checkpoints: _Checkpoints, options: Options) -> Dreamer:
    if folder.record.exists() and (other := folder.read()["env"]) != config.env_id:
        raise ValueError(f"{folder.path} holds a run on {other}, not {config.env_id}. Give another --run-dir.")
    common: dict[str, Any] = {"device": options.device, "verbose": int(not options.quiet)}
    changes: dict[str, Any] = {}

    def revised(notes: dict[str, Any]) -> dict[str, Any]:
        changes.clear()
        changes.update(_changes(Config(config.env_id, notes["given"], {}), config, env))
        changes.update({"seed": options.seed} if options.seed != notes["seed"] else {})
        return common | changes

    for group in ("policy_kwargs", "replay_buffer_kwargs"):
        import_classes(config.arguments().get(group) or {})
    model = checkpoints._load_latest(env, revised)
    checkpoints._notes |= {"given": config.values, "seed": options.seed}
    if model is None:
        return Dreamer(config["policy"], env, seed=options.seed, **common, **config.arguments())
    if model.verbose:
        print(f"Resuming at step {model.num_timesteps:,}." + (f" Changed: {changes}" if changes else ""))
    return model


def _logger(folder: RunFolder, steps: int, quiet: bool) -> Logger:
    board = TensorBoardOutputFormat(str(folder.path / "tensorboard"))
    if steps:
        # TensorBoard then hides what was logged after the checkpoint.
        board.writer.close()
        board.writer = SummaryWriter(str(folder.path / "tensorboard"), purge_step=steps + 1)
    outputs: list[KVWriter] = [LinesOutput(folder.metrics), board]
    return Logger(str(folder.path), outputs if quiet else [*outputs, HumanOutputFormat(sys.stdout)])


def train(config: Config, folder: RunFolder, options: Options) -> bool:
    """Trains until the run has its `n_timesteps`. Returns whether it has, or was stopped by SIGTERM."""
    torchrun.join(options.device)
    total, checkpoints = config["n_timesteps"], _Checkpoints(folder, options.checkpoint_every)
    foreign = [path for path in folder.path.glob("*") if path != folder.checkpoints and path.suffix != ".tmp"]
    if not ranks.all_agree(folder.record.exists() or not foreign):
        raise FileExistsError(f"{folder.path} holds files, and is not a run's folder. Give an empty or a new one.")
    with ExitStack() as stack:
        checkpoints._take_folder()
        stack.callback(checkpoints._release_folder)
        with config.making_env():
            make = functools.partial(filmable, config.env_id, config.env_options())
            subprocess = config["env_kwargs"].get("subprocess", False)
            env = stack.enter_context(closing(make_env(make, n_envs=config["n_envs"], subprocess=subprocess)))
        with config.located():
            model = _model(config, folder, env, checkpoints, options)
        callbacks: list[BaseCallback] = [checkpoints]
        ranks.all_agree(True)  # No rank reads the record any more.
        if not ranks.rank():
            with config.making_env(evaluation=True):
                held_out = stack.enter_context(filmable(config.env_id, config.env_options(evaluation=True)))
            folder.write(config.env_id, options.seed, config.values, _resolved(config, model))
            folder.rewind(model.num_timesteps)
            model.set_logger(stack.enter_context(closing(_logger(folder, model.num_timesteps, options.quiet))))
            callbacks.insert(0, _Progress(folder, held_out, total, options, checkpoints, config["deterministic_eval"]))
        checkpoints.started = time.monotonic()
        model.learn(max(0, total - model.num_timesteps), callbacks, log_interval=None, reset_num_timesteps=False)
        if not ranks.rank():
            model.save(folder.model)
    return model.num_timesteps >= total


def _resolved(config: Config, model: Dreamer) -> dict[str, Any]:
    """Every setting that has an effect, so that it can be given as a config again."""
    settings = to_plain(model.settings)
    unused = reasons(model.settings, model.policy.observation_codec.specs, model.policy.action_codec.spec)
    for group in ("policy_kwargs", "model_kwargs", "actor_critic_kwargs"):
        settings[group] = {key: value for key, value in settings[group].items() if key not in unused}
    run = {key: config[key] for key in ("n_timesteps", "policy", "n_envs", "env_kwargs", "eval_env_kwargs")}
    kept = {key: x for key, x in config.values.items() if key not in settings or key == "learning_rate"}
    return run | settings | kept
