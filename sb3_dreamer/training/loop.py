"""The loops of `learn`, `learn_offline` and `adapt`. They call the model's `train`, `_on_step` and `dump_logs`."""

import functools
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from stable_baselines3.common.callbacks import BaseCallback

from sb3_dreamer.agent import RewardOverride
from sb3_dreamer.nn import ranks
from sb3_dreamer.queries.imagine import RewardInSpace
from sb3_dreamer.training import logs, replay_setup, summary
from sb3_dreamer.training.collector import Acting, Collected, Collector
from sb3_dreamer.training.env_setup import require_masks
from sb3_dreamer.training.forecast import Forecast
from sb3_dreamer.training.own_reward import RewardFunction
from sb3_dreamer.training.real_time import RealTimeCollector
from sb3_dreamer.training.vec_normalize import fit_to_replay, refuse_clipped_replay
from sb3_dreamer.utils.signals import HeldSignals
from sb3_dreamer.utils.user_warnings import warn

if TYPE_CHECKING:
    from sb3_dreamer.dreamer import Dreamer

Source = Collector | RealTimeCollector


def prepare(model: "Dreamer", steps: int, reset_num_timesteps: bool) -> None:
    """Checks that a run of this many steps can be made, before SB3 sets it up."""
    if model.env is None:
        raise ValueError("The model has no environment. Pass one to Dreamer.load(path, env), or call set_env(env).")
    require_masks(model.settings, model.env)
    if model._n_updates and not model.replay_buffer.size():
        warn(
            "The model continues with an empty replay, and may forget what it learned. Save the replay with "
            "save_replay_buffer(), and restore it with load_replay_buffer()."
        )
    summary.check_memory(model.replay_buffer, steps)
    fit_to_replay(model.replay_normalizer, model.replay_buffer)
    if model.trainer.may_search:
        model.trainer.turns.end_search_if_prepared(model.policy.agent.actor, model.replay_buffer)
    model.trainer.plan(model.trainer.updates_in_run(steps))
    if model.verbose >= 1:
        print(summary.COMPILATION[model.learner.planned_level])
    if reset_num_timesteps or model._last_obs is None:
        model._collector.forget()


@contextmanager
def training(
    model: "Dreamer", steps: int, callback: BaseCallback, locals_: dict[str, Any], globals_: dict[str, Any]
) -> Iterator[None]:
    """The block between the callback's `on_training_start` and `on_training_end`."""
    with model.after_learning, model.trainer.running(model.trainer.updates_in_run(steps)):
        callback.on_training_start(locals_, globals_)
        try:
            yield
        except KeyboardInterrupt:
            # Callbacks close what they opened here: without it, a progress bar would block the next one.
            callback.on_training_end()
            raise
        callback.on_training_end()


def alternate(model: "Dreamer", callback: BaseCallback, total_timesteps: int, log_interval: int | None) -> None:
    """Rollouts, and between them the updates that they have earned."""
    model._logged_episodes = model._episode_num
    with ExitStack() as stack:
        if log_interval:
            stack.callback(_log_last_episodes, model)
        source: Source = model._collector
        train: Callable[[int], None] = model.train
        if (hz := model.settings.schedule_kwargs.real_time_hz) is not None:
            stack.callback(setattr, model, "_last_obs", None)  # The world moves on until the next `learn`.
            real_time = RealTimeCollector(model._collector, hz, total_timesteps, model.logger)
            source = stack.enter_context(real_time.running(functools.partial(_store_step, model)))
        elif model.verbose >= 1 and total_timesteps < sys.maxsize:
            train = Forecast(train, model.trainer, total_timesteps - model.num_timesteps)
        model.trainer.catch_up(model.replay_buffer, train, source.has_steps_waiting)
        while model.num_timesteps < total_timesteps and _collect_rollout(model, source, callback, log_interval):
            model.trainer.catch_up(model.replay_buffer, train, source.has_steps_waiting)
        # In real time, more steps may have been taken. Callbacks see those too, and may shape their rewards.
        source.stop()
        while source.has_steps_waiting():
            _collect_rollout(model, source, callback, log_interval)


def _log_last_episodes(model: "Dreamer") -> None:
    if model._episode_num > model._logged_episodes:
        logs.dump_keeping_losses(model)


def _collect_rollout(model: "Dreamer", source: Source, callback: BaseCallback, log_interval: int | None) -> bool:
    """Returns whether the callback wants training to go on. It reads the local variables, under SB3's names."""
    callback.on_rollout_start()
    num_collected_steps = num_collected_episodes = 0
    while not num_collected_steps or model.trainer.in_rollout:
        env, replay_buffer, action_noise = model.env, model.replay_buffer, model.action_noise
        train_freq, learning_starts, total_timesteps = model.train_freq, model.learning_starts, model._total_timesteps
        collected = _collect_step(model, source)
        actions, new_obs, rewards, dones, infos, steps, *_ = collected
        buffer_actions, ended = steps.action, int(np.count_nonzero(steps.done))
        num_collected_steps += 1
        model._update_current_progress_remaining(min(model.num_timesteps, total_timesteps), total_timesteps)
        callback.update_locals(locals() | {"self": model})
        goes_on = callback.on_step()
        if model.replay_buffer is replay_buffer:
            collected.store_edited_rewards(replay_buffer, model.replay_normalizer)
        model.trainer.count_rewards(steps)
        if not ranks.all_agree(goes_on):
            return False
        model._on_step()
        num_collected_episodes += ended
        for number in range(model._episode_num - ended + 1, model._episode_num + 1):
            model._episode_num = number
            if log_interval and number % log_interval == 0:
                model.dump_logs()
    callback.on_rollout_end()
    return True


def _collect_step(model: "Dreamer", source: Source) -> Collected:
    """Stores one step of every environment."""
    env, normalizer, trainer, starts = model.env, model.replay_normalizer, model.trainer, model._last_episode_starts
    assert env is not None
    uniform, counts = trainer.acts_uniformly(model.replay_buffer), trainer.counts if trainer.follows_counts else None
    visits = trainer.visits if trainer.seeks_frontier and not uniform else None
    noise = model.action_noise
    acting = Acting(trainer.exploring, uniform, trainer.searching, trainer.lifetime_steps, noise, counts, visits)
    try:
        collected = source.step(env, normalizer, model._last_obs, starts, acting, model.num_timesteps)
        _store_step(model, source, collected)
    except BaseException:
        # The environments may be a step ahead of the replay, so the next `learn` must reset them.
        model._last_obs = None
        raise
    return collected


def _store_step(model: "Dreamer", source: Source, collected: Collected) -> None:
    with HeldSignals():
        model.replay_buffer.add(collected.steps)
        source.mark_stored()
        model._last_obs, model._last_episode_starts = collected.new_obs, collected.starts
        model.num_timesteps += model.n_envs
        model._episode_num += int(np.count_nonzero(collected.steps.done))
        model.trainer.count_step(model.replay_buffer, model.n_envs, collected.steps)
        infos = logs.with_episode_costs(logs.with_readable_episodes(collected.infos), model.replay_buffer)
        model._update_info_buffer(infos, collected.dones)


def offline_updates(model: "Dreamer", made: int, count: int, every: int | None) -> Generator[None, None, None]:
    """The updates of `learn_offline(count)` after the first `made`. The caller may save or stop after each."""
    refuse_clipped_replay(model.replay_normalizer, model.replay_buffer)
    if count:
        model.trainer.turns.end_search()
    with model.trainer.running(count - made), model.trainer.offline_mode(model.replay_buffer) as held_out:
        for done in range(made + 1, count + 1):
            model._current_progress_remaining = 1 - (done - 1) / count
            model.train(1)
            if model._n_updates % 4 == 0:
                held_out.measure_overfitting(model.learner, model.replay_normalizer)
            if every and (done % every == 0 or done == count):
                held_out.report(model.learner, model.policy.observation_codec, model.replay_normalizer, model._logger)
                model._logger.dump(model._n_updates)
            yield


def adapt(model: "Dreamer", reward_fn: RewardFunction, updates: int, tasks: ArrayLike | None) -> None:
    """The updates of `Dreamer.adapt`."""
    if "behavior" in model.settings.model_kwargs.frozen:
        raise ValueError("adapt trains the actor, which is frozen. Call thaw('behavior') first.")
    policy, rate = model.policy, model.lr_schedule(1.0)
    buffer = replay_setup.with_compute_reward(model.start_states, model.env, policy)
    override = RewardOverride(RewardInSpace(reward_fn, policy.observation_codec), policy.task_tensor(tasks))
    model.trainer.train(updates, buffer, model.batch_size, model.replay_normalizer, rate, model.logger, override)
    if updates:
        model.trainer.turns.end_search()
