"""What a run writes into its folder as it goes: checkpoints, logs, evaluations and reports."""

import sys
import time
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from sb3_dreamer.benchmarks.clock import resident_mb
from sb3_dreamer.callbacks.checkpoint_folder import CheckpointFolder
from sb3_dreamer.callbacks.checkpoints import ResumeCallback
from sb3_dreamer.callbacks.report import ReportCallback
from sb3_dreamer.dreamer import Dreamer
from sb3_dreamer.experiments.config import Config
from sb3_dreamer.experiments.folder import RunFolder, abandoned, append_line, each_line
from sb3_dreamer.experiments.playing import EVALUATION_SEED, baseline_returns, play
from sb3_dreamer.io.episodes import write_episode
from sb3_dreamer.nn import ranks
from sb3_dreamer.queries.open_loop import shortened
from sb3_dreamer.queries.returns import own_return
from sb3_dreamer.spaces.episode import Episode
from sb3_dreamer.training.logs import crossed_multiple
from sb3_dreamer.utils.signals import HeldSignals

_REPORTED_EPISODES, _REPORTED_STEPS = 5, 200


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
    print_returns: bool
    """Whether to print a line for each evaluation, as the runs of --seeds do in place of their logs."""


class RunCheckpoints(CheckpointFolder):
    """Also keeps the run's clock, and its latest model where users look for it."""

    def __init__(self, folder: RunFolder) -> None:
        super().__init__(folder.checkpoints)
        self.latest, self.started = folder.model, time.monotonic()

    def start_clock(self, logged: float) -> None:
        """`logged` is the last time in the logs, which an evaluation may have taken past the checkpoint's."""
        self.notes["seconds"], self.started = max(self.notes.get("seconds", 0), logged), time.monotonic()

    def seconds(self) -> float:
        """The time that the run has taken, in all of its parts."""
        return self.notes.get("seconds", 0) + time.monotonic() - self.started

    def save(self, model: Dreamer) -> None:
        self.start_clock(self.seconds())
        with HeldSignals():
            super().save(model)
            if not ranks.rank():
                model.save(self.latest, include=["start_states"])


class Progress(BaseCallback):
    """Logs and evaluates at intervals, and at the end. What a stop has cut short is done when the run resumes."""

    model: Dreamer

    def __init__(
        self,
        folder: RunFolder,
        env: gym.Env,
        config: Config,
        options: Options,
        resume: ResumeCallback,
        clock: RunCheckpoints,
    ) -> None:
        super().__init__()
        self.folder, self.env, self.options = folder, env, options
        self.total, self.deterministic = config["n_timesteps"], config["deterministic_eval"]
        self.resume, self.clock = resume, clock
        self.info_keys = config["monitor_kwargs"].get("info_keywords", ())
        self.reports = ReportCallback(sys.maxsize, folder.reports, names=config["names"])
        self.baselines: dict[str, list[float]] = {}
        # What was learned offline is evaluated at step 0.
        self.evaluated_at, self.logged_at = -1 if config["offline_updates"] else 0, 0
        self.best = -np.inf, -np.inf

    def _init_callback(self) -> None:
        self.reports.init_callback(self.model)

    def _on_training_start(self) -> None:
        seconds = 0
        for row in each_line(self.folder.metrics):
            if "time/seconds" in row:
                self.logged_at, seconds = row["steps"], row["time/seconds"]
        self.clock.start_clock(seconds)
        for row in each_line(self.folder.evaluations):
            self.evaluated_at, self.best = row["steps"], max(self.best, self._ranking(row))
        # The best model may come from steps that a crash has cost.
        self.best = max([self.best, *map(self._ranking, each_line(abandoned(self.folder.evaluations)))])
        self._do_what_is_due(last=self.model.num_timesteps >= self.total)

    def _on_step(self) -> bool:
        # With `train_freq`, a run goes on to the end of its last rollout.
        self._do_what_is_due(last=self.model.num_timesteps >= self.total and not self.model.trainer.in_rollout)
        return not self._stopping()

    def _do_what_is_due(self, last: bool) -> None:
        model, options, steps = self.model, self.options, self.model.num_timesteps
        if (
            options.eval_episodes
            and steps > self.evaluated_at
            and (last or crossed_multiple(model, options.eval_every))
        ):
            self._evaluate()
        elif steps > self.logged_at and (last or crossed_multiple(model, options.log_every)):
            self._log()

    def _stopping(self) -> bool:
        return bool(self.resume.signals.received)

    def _log(self) -> None:
        for key in self.info_keys:
            values = [info.get(key) for info in self.model.ep_info_buffer or ()]
            if numbers := [float(x) for x in values if isinstance(x, int | float | np.number | np.bool_)]:
                self.logger.record(f"rollout/ep_{key}_mean", float(np.mean(numbers)))
        self.logger.record("time/memory_mb", round(resident_mb()))
        self.logger.record("time/seconds", round(self.clock.seconds(), 1))
        self.model.dump_logs()

    def _evaluate(self) -> None:
        model, folder, options, steps = self.model, self.folder, self.options, self.model.num_timesteps
        if options.videos != "none":
            self.env.get_wrapper_attr("film_next_episode")(folder.videos / f"eval_{steps}.gif")
        if options.videos == "all":
            self.training_env.env_method("film_next_episode", folder.videos / f"train_{steps}.gif", indices=0)
        returns, lengths, costs, own_returns, reported = [], [], [], [], list[Episode]()
        reward_fn = model.trainer.own_reward and model.trainer.own_reward.reward
        for i in range(options.eval_episodes):
            episode = play(model, self.env, EVALUATION_SEED + i, self.deterministic, abandon=self._stopping)
            if self._stopping():
                return
            returns.append(float(episode.reward.sum(dtype=float)))
            lengths.append(len(episode.reward))
            if episode.cost is not None:
                costs.append(float(episode.cost.sum(dtype=float)))
            if reward_fn:
                own_returns.append(own_return(model.policy, reward_fn, episode))
            if i < _REPORTED_EPISODES:
                reported.append(shortened(episode, _REPORTED_STEPS))
            if options.save_episodes:
                write_episode(folder.path / "episodes" / f"{steps:010d}_{i}.npz", episode, model.policy)
        seeds = range(EVALUATION_SEED, EVALUATION_SEED + options.eval_episodes)
        self.baselines = self.baselines or baseline_returns(model, self.env, seeds, self._stopping)
        if self._stopping():
            return
        self.reports.record(reported, options.videos != "none", self.deterministic)
        with HeldSignals():
            self._record(returns, lengths, costs, own_returns)

    def _ranking(self, row: dict[str, Any]) -> tuple[float, float]:
        """Orders evaluations: first by how far they exceed a `cost_limit`, and then by the return that is pursued."""
        pursued = row.get("mean_own_return", -np.inf) if self.model.trainer.own_reward else row["mean_return"]
        return min((self.model.cost_limit or 0) - row.get("mean_cost", 0), 0), pursued

    def _record(self, returns: list[float], lengths: list[int], costs: list[float], own_returns: list[float]) -> None:
        mean = float(np.mean(returns))
        row: dict[str, Any] = {
            "steps": self.model.num_timesteps,
            "seconds": round(self.clock.seconds(), 1),
            "mean_return": mean,
        }
        if costs:
            row |= {"mean_cost": float(np.mean(costs)), "costs": costs}
            self.logger.record("eval/mean_cost", row["mean_cost"])
        if own_returns:
            row["mean_own_return"] = float(np.mean(own_returns))
            self.logger.record("eval/mean_own_return", row["mean_own_return"])
        if self._ranking(row) > self.best:
            self.best = self._ranking(row)
            self.model.save(self.folder.best_model, include=["start_states"])
        row |= {"returns": returns, "lengths": lengths, "baselines": self.baselines}
        append_line(self.folder.evaluations, row)
        if self.options.print_returns:
            print(f"Seed {self.options.seed}: return {mean:.4g} at step {row['steps']:,}", flush=True)
        self.logger.record("train/n_updates", self.model.trainer.n_updates)  # Offline ones have a log of their own.
        self.logger.record("eval/mean_reward", mean)
        self.logger.record("eval/mean_ep_length", float(np.mean(lengths)))
        self._log()
