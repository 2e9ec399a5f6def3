"""A run in a folder, from its start or from its latest checkpoint."""

import sys
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import HumanOutputFormat, KVWriter, Logger, TensorBoardOutputFormat
from stable_baselines3.common.vec_env import VecEnv
from torch.utils.tensorboard import SummaryWriter

from sb3_dreamer.arguments import from_plain, readings, resolve, to_plain
from sb3_dreamer.callbacks.checkpoints import ResumeCallback
from sb3_dreamer.config.validation import merged
from sb3_dreamer.dreamer import Dreamer
from sb3_dreamer.experiments import offline
from sb3_dreamer.experiments.config import Config
from sb3_dreamer.experiments.folder import LinesOutput, RunFolder, model_file
from sb3_dreamer.experiments.playing import filmable
from sb3_dreamer.experiments.progress import Options, Progress, RunCheckpoints
from sb3_dreamer.experiments.workers import training_env
from sb3_dreamer.io.archive import read_contents
from sb3_dreamer.io.files import reading
from sb3_dreamer.nn import ranks
from sb3_dreamer.training import torchrun
from sb3_dreamer.training.env_setup import describe_env
from sb3_dreamer.utils.imports import import_classes

_EVALUATION_KEYS = ("eval_env_kwargs", "deterministic_eval", "names")


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """The nested part of `new` that `old` does not have."""
    return {
        key: differences(old[key], value) if isinstance(value, dict) and isinstance(old.get(key), dict) else value
        for key, value in new.items()
        if key not in old or old[key] != value
    }


def _named_in(given: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """The nested part of `values` whose keys `given` has."""
    return {
        key: _named_in(given[key], value) if isinstance(value, dict) and isinstance(given[key], dict) else value
        for key, value in values.items()
        if key in given
    }


def _saved_settings(checkpoint: Path) -> dict[str, Any]:
    """Without the learning rate, which may be only the start of a schedule."""
    with reading(checkpoint, "", "checkpoint") as archive:
        settings = read_contents(archive, "model", {"replay_buffer_kwargs": {}}, allow_pickle=False)[0]["settings"]
    return {key: value for key, value in to_plain(from_plain(settings)).items() if key != "learning_rate"}


def _changes(before: Config, config: Config, env: VecEnv, saved: Mapping[str, Any]) -> dict[str, Any]:
    """What `Dreamer.load` must change. Both configs are resolved now, so a new release's defaults change nothing.

    A setting that the config names is compared with the `saved` one, which may be another release's default.
    """
    traits = describe_env(env, readings(config.arguments())).traits

    def resolved(config: Config) -> dict[str, Any]:
        arguments = config.arguments()
        others = {"stats_window_size": arguments.pop("stats_window_size", 100)}
        others["reward_fn"] = arguments.pop("reward_fn", None)
        others["replay_buffer_class"] = arguments.pop("replay_buffer_class", None)
        others["replay_buffer_kwargs"] = [arguments.pop("replay_buffer_kwargs", {})]  # Replaced whole, not merged.
        if callable(arguments.get("learning_rate")):
            others["learning_rate"] = config.values["learning_rate"]
            del arguments["learning_rate"]
        return to_plain(resolve(arguments, traits)) | others

    changes = differences(merged(resolved(before), _named_in(config.values, saved)), resolved(config))
    if isinstance(changes.get("learning_rate"), str):
        changes["learning_rate"] = config.arguments()["learning_rate"]
    if "replay_buffer_kwargs" in changes:
        changes["replay_buffer_kwargs"] = changes["replay_buffer_kwargs"][0]
    return changes


def _model(config: Config, folder: RunFolder, env: VecEnv, checkpoints: RunCheckpoints, options: Options) -> Dreamer:
    common: dict[str, Any] = {"device": options.device, "verbose": int(not options.quiet)}
    changed: dict[str, Any] = {}

    def load_options(notes: dict[str, Any], checkpoint: Path) -> dict[str, Any]:
        nonlocal changed
        if "given" not in notes:
            raise ValueError("The folder's checkpoints are a script's, and not of `train`. Give another --run-dir.")
        changed = _changes(Config(config.env_id, notes["given"], {}), config, env, _saved_settings(checkpoint))
        if options.seed != notes["seed"]:
            changed["seed"] = options.seed
        return common | changed | {"reward_fn": config.values.get("reward_fn")}

    model = checkpoints.load_latest(env, load_options)
    if model is not None:
        offline.refuse_late_changes(model, checkpoints.notes["given"], config)
    if model is None:
        model = _new_model(config, env, {"seed": options.seed, "reward_fn": None} | common | config.arguments())
    elif model.num_timesteps >= config["n_timesteps"] and not offline.updates_left(model, config):
        _refuse_changes(folder, checkpoints.notes, config, options.seed, changed)
    elif model.verbose:
        print(f"Resuming at step {model.num_timesteps:,}." + (f" Changed: {changed}" if changed else ""))
    checkpoints.notes |= {"given": config.values, "seed": options.seed}
    return model


def _new_model(config: Config, env: VecEnv, arguments: dict[str, Any]) -> Dreamer:
    if config["start_from"] is None:
        return Dreamer(config["policy"], env, **arguments)
    model = Dreamer.load(model_file(config["start_from"]), env, new_run=True, **arguments)
    if model.replay_normalizer is not None:
        raise ValueError(f"{config['start_from']} was trained under VecNormalize. Call its learn() from a script.")
    return model


def _refuse_changes(
    folder: RunFolder, before: Mapping[str, Any], config: Config, seed: int | None, known: Iterable[str] = ()
) -> None:
    """A finished run cannot take new settings: its results would be mistaken for theirs."""
    old, new = before["given"] | {"seed": before["seed"]}, config.values | {"seed": seed}
    # A value that the run has used is no change, though it was not given, as in the run's own config.yml.
    used = merged(folder.read()["resolved"] if folder.record.exists() else {}, old)
    changed = {*differences(used, merged(used, new)), *(old.keys() - new.keys()), *known}
    if changed := changed - {"n_timesteps", *_EVALUATION_KEYS}:
        raise ValueError(
            f"{folder.path} holds a finished run with another {' and '.join(sorted(changed))}. Give another --run-dir "
            "for a new run, or more --steps to go on with the change."
        )


def _logger(folder: RunFolder, steps: int, quiet: bool) -> Logger:
    board = TensorBoardOutputFormat(str(folder.path / "tensorboard"))
    if steps:
        # TensorBoard then hides what was logged after the checkpoint.
        board.writer.close()
        board.writer = SummaryWriter(str(folder.path / "tensorboard"), purge_step=steps + 1)
    outputs: list[KVWriter] = [LinesOutput(folder.metrics), board]
    return Logger(str(folder.path), outputs if quiet else [*outputs, HumanOutputFormat(sys.stdout)])


def _check_without_checkpoints(config: Config, folder: RunFolder, seed: int | None) -> None:
    """Such a run cannot go on, and a new one would replace its results. So it must be the run that is asked for."""
    if (
        not folder.model.exists()
        or Dreamer.load(folder.model, device="cpu", verbose=0).num_timesteps < config["n_timesteps"]
    ):
        raise FileExistsError(
            f"{folder.path} holds a run's results, but its checkpoints are gone, so it cannot go on. Give another "
            "--run-dir, or delete this one to start again."
        )
    _refuse_changes(folder, folder.read(), config, seed)


def train(config: Config, folder: RunFolder, options: Options) -> bool:
    """Trains until the run has its `n_timesteps`. Returns whether it has, or was stopped by SIGTERM."""
    torchrun.join(options.device)
    with config.located():
        for group in ("policy_kwargs", "replay_buffer_kwargs"):
            import_classes(config.arguments().get(group) or {})
    if not ranks.all_agree(not folder.holds_other_files()):
        raise FileExistsError(f"{folder.path} holds files, and is not a run's folder. Give an empty or a new one.")
    if folder.record.exists() and (other := folder.read()["env"]) != config.env_id:
        raise ValueError(f"{folder.path} holds a run on {other}, not {config.env_id}. Give another --run-dir.")
    if not ranks.all_agree(not folder.has_lost_its_checkpoints()):
        _check_without_checkpoints(config, folder, options.seed)
        return True
    total, resume = config["n_timesteps"], ResumeCallback(folder.checkpoints, options.checkpoint_every)
    resume.checkpoints = checkpoints = RunCheckpoints(folder)
    with ExitStack() as stack:
        checkpoints.lock()
        stack.callback(checkpoints.unlock)
        env = stack.enter_context(training_env(config))
        with config.located():
            model = _model(config, folder, env, checkpoints, options)
        offline.load_episodes(model, config)
        # A checkpoint comes before its step's evaluation, which can be made again.
        callbacks: list[BaseCallback] = [resume]
        left = max(0, total - model.num_timesteps)
        ranks.all_agree(True)  # No rank reads the record any more.
        if not ranks.rank():
            with config.making_env(evaluation=True):
                held_out = stack.enter_context(filmable(config.env_id, config.env_options(evaluation=True)))
            if left or not folder.record.exists():
                folder.write(config.env_id, options.seed, config.values, _resolved(config, model), model.num_timesteps)
            if not left and not offline.updates_left(model, config):
                # A crash may have come between the last checkpoint and its copy.
                model.save(folder.model, include=["start_states"])
            folder.rewind(model.num_timesteps)
            model.set_logger(stack.enter_context(closing(_logger(folder, model.num_timesteps, options.quiet))))
            callbacks.append(Progress(folder, held_out, config, options, resume, checkpoints))
        if not offline.learn(model, config, folder, checkpoints):
            return False
        model.learn(left, callbacks, log_interval=None, reset_num_timesteps=False)
    return model.num_timesteps >= total and not resume.terminated


def _resolved(config: Config, model: Dreamer) -> dict[str, Any]:
    """Every setting, so that it can be given as a config again."""
    settings = to_plain(model.settings)
    run = {key: config[key] for key in ("n_timesteps", "policy", "n_envs", "env_kwargs", "eval_env_kwargs")}
    kept = {key: x for key, x in config.values.items() if key not in settings or key == "learning_rate"}
    return run | settings | kept
