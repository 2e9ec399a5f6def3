"""Steps of the environments, made ready for the replay."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_dreamer.behavior.actor import action_noise, uniform_action
from sb3_dreamer.behavior.noise import add_action_noise, ez_greedy_action, pink_noise, shifted
from sb3_dreamer.envs.contract import finite_rewards, step_cost, vec_step
from sb3_dreamer.envs.vector import ONLY_RESET, FromVectorEnv, prompt_ends
from sb3_dreamer.nn.global_generators import global_draws_from
from sb3_dreamer.nn.runtime import Runtime, default_modes
from sb3_dreamer.policies import DreamerPolicy, State
from sb3_dreamer.replay import SequenceReplayBuffer, Steps
from sb3_dreamer.spaces.episode import Arrays
from sb3_dreamer.training.action_noise import NoiseProcess
from sb3_dreamer.training.counts import Counts
from sb3_dreamer.training.env_lock import env_lock
from sb3_dreamer.training.env_setup import innermost
from sb3_dreamer.training.lookahead import Lookahead, Visits
from sb3_dreamer.training.replay_setup import stored_state
from sb3_dreamer.training.resets import ResetWatch
from sb3_dreamer.training.vec_normalize import step_with_original_infos
from sb3_dreamer.utils.user_warnings import warn

_CANDIDATES = 16
_NO_CONTINUE_HEAD = (
    "An episode has terminated, but these settings do not predict termination, so the agent will neither seek nor "
    "avoid it. Pass model_kwargs={'continue_head': True}."
)
_RESET_GAVE_TWO = "A VecEnv's reset() must return the observations alone, but returned `obs, info` as Gymnasium's does."
_NO_LAST_OBSERVATION = (
    "The VecEnv ended an episode without info['terminal_observation'], so the observation before it stands in for "
    "the episode's last one. Have the VecEnv put it there before it resets."
)


class Collected(NamedTuple):
    """One step, as the `VecEnv` gave it and as the replay takes it."""

    actions: np.ndarray
    new_obs: Any
    rewards: np.ndarray
    dones: np.ndarray
    infos: list[dict[str, Any]]
    steps: Steps
    starts: np.ndarray
    """Which of the new observations are to be taken as an episode's first."""
    given_rewards: np.ndarray
    """A copy of `rewards`, which a callback may change."""

    def store_edited_rewards(self, buffer: SequenceReplayBuffer, normalizer: VecNormalize | None) -> None:
        """If a callback has changed `rewards` in place, which in SB3 shapes them, `steps` and the replay follow.

        The step must be the newest in the replay.
        """
        rewards = finite_rewards(self.rewards, len(self.dones))
        if not np.count_nonzero(edited := rewards != self.given_rewards):
            return
        envs = slice(None) if self.steps.envs is None else self.steps.envs
        original = rewards if normalizer is None else normalizer.unnormalize_reward(rewards)
        np.copyto(self.steps.reward, original[envs], where=edited[envs])
        if buffer.size():
            buffer.write("reward", np.array(buffer.newest_rows)[envs], self.steps.reward)


class Acting(NamedTuple):
    """Which policy chooses the next action, and which noise is added."""

    explore: bool
    uniform: bool
    searching: bool
    lifetime_steps: int
    noise: ActionNoise | None
    counts: Counts | None = None
    visits: Visits | None = None
    """If given together with `counts`, the lookahead ranks the actions before the counts choose one."""


class Collector:
    """Holds the recurrent state of the training environments, apart from the policy, which evaluations use too."""

    def __init__(self, policy: DreamerPolicy) -> None:
        self.policy = policy
        self.draws = Runtime(torch.device("cpu"))
        self._lookahead = Lookahead(policy)
        self.state: State | None = None
        self.noise: NoiseProcess | None = None
        self.pink_processes: np.ndarray | None = None
        self._watch: ResetWatch | None = None
        self._known_resets = 0

    def _was_reset_elsewhere(self, env: VecEnv, normalizer: VecNormalize | None) -> bool:
        """Whether the episodes cannot go on: something else, such as an evaluation, has reset the environments."""
        if self._watch is None or self._watch.env is not env:
            return normalizer is not None and not hasattr(normalizer, "old_obs")
        return self._watch.count != self._known_resets

    def has_steps_waiting(self) -> bool:
        """Never: the environments step only when they are asked to."""
        return False

    def mark_stored(self) -> None:
        """Nothing to do: no step is kept."""

    def stop(self) -> None:
        """Nothing to do: nothing runs between two calls of `step`."""

    def forget(self) -> None:
        """To be called when the algorithm resets the environments itself."""
        self._watch = None

    def noise_process(self, noise: ActionNoise | None) -> NoiseProcess | None:
        """The process of this noise, which starts afresh if the noise is a new one."""
        if noise is None:
            self.noise = None
        elif self.noise is None or self.noise.noise is not noise:
            self.noise = NoiseProcess(noise, self.policy.action_codec.spec.continuous)
        return self.noise

    def step(
        self,
        env: VecEnv,
        normalizer: VecNormalize | None,
        observation: Any,
        starts: np.ndarray | None,
        acting: Acting,
        timestep: int,
        wait: Callable[[], None] | None = None,
    ) -> Collected:
        """Acts on `observation`, or resets first if it is None or out of date. In real time, the action is sent after
        `wait`. The replay gets values from before `normalizer`, whose statistics drift.
        """
        count, lock = env.num_envs, nullcontext() if wait is None else env_lock(env)
        if observation is None or starts is None or self._was_reset_elsewhere(env, normalizer):
            with lock:
                observation, starts = env.reset(), np.ones(count, bool)
        try:
            stored = arrays = self._encode(observation, count)
            if normalizer is not None:
                stored = self._encode(normalizer.get_original_obs(), count)
            with lock:
                legal = legal_actions(self.policy, env)
        except ValueError as error:
            raise _not_stored(error, timestep) from None
        # In real time an update may be using the global generators, and no seed reproduces the run anyway.
        may_draw = wait is None and self.policy.settings.policy_kwargs.has_extractor
        with global_draws_from(self.draws.generator, self.policy.device) if may_draw else nullcontext():
            packed, action = self._act(arrays, stored, starts, acting, legal)
        actions = self.policy.action_codec.decode(action)
        if wait is not None:
            wait()
        with lock:
            result, originals = step_with_original_infos(env, normalizer, actions)
        if self._watch is None or self._watch.env is not env:
            self._watch = ResetWatch(env)
        self._known_resets = self._watch.count

        try:
            new_obs, rewards, done, infos = vec_step(result, count)
            original = new_obs if normalizer is None else normalizer.get_original_obs()
            originals = originals and prompt_ends(original, done, originals)[1]
            done, infos = prompt_ends(new_obs, done, infos)
            arrival = self._encode(original, count)
            reward = finite_rewards(rewards if normalizer is None else normalizer.get_original_reward(), count)
            given_rewards = reward.copy() if normalizer is None else finite_rewards(rewards, count)
            cost = None if self.policy.settings.cost_limit is None else _costs(infos)
            terminal = done.copy()
            for i in done.nonzero()[0]:
                terminal[i] = not infos[i].get("TimeLimit.truncated", False)
                # The VecEnv has reset already, and put the episode's last observation aside.
                last = self._last_observation((originals or infos)[i])
                for key, array in arrival.items():
                    array[i] = stored[key][i] if last is None else last[key][0]
        except ValueError as error:
            raise _not_stored(error, timestep + count) from None
        if not self.policy.settings.model_kwargs.continue_head and terminal.any():
            warn(_NO_CONTINUE_HEAD)
        steps = Steps(
            stored, starts, packed, action, arrival, reward, done, terminal, action_masks=legal, infos=infos, cost=cost
        )
        idle = np.array([info.get(ONLY_RESET, False) for info in infos], bool)
        steps = steps.of(np.flatnonzero(~idle)) if np.count_nonzero(idle) else steps
        return Collected(actions, new_obs, rewards, done, infos, steps, done | idle, given_rewards)

    @default_modes()
    def _act(
        self, observation: Arrays, stored: Arrays, starts: np.ndarray, acting: Acting, legal: np.ndarray | None
    ) -> tuple[Arrays, np.ndarray]:
        """The latent state as the replay keeps it, and the encoded action. `stored` is not normalised."""
        policy = self.policy
        state = self.state
        if state is None or np.count_nonzero(starts) == len(starts):
            state = policy.initial_state(len(starts))
        feature, action = policy.step(observation, state, starts, self._draw(len(starts)), acting.explore, legal=legal)
        action = policy.apply_action_masks(self._with_noise(action, state[1], acting, starts), legal, self.draws)
        action = action.clip(-1, 1)  # As the environment gets it, and as it is counted.
        if acting.counts is not None:
            others = np.stack([self._candidates(legal, env) for env in range(len(action))])
            candidates = np.concatenate([action[:, None], others], 1)
            if acting.visits is not None:
                candidates = self._lookahead.ranked(candidates, feature, starts, acting.visits)
            action = acting.counts.choose(stored, starts, candidates, plans=not policy.action_codec.spec.continuous)
        self.state = feature, action
        return stored_state(policy, feature), action

    def _draw(self, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        """As `Agent.draw`. A `cost_limit` is kept by the policy that is imagined, so its noise stays white."""
        latent, noise = self.policy.agent.draw(count, self.draws)
        settings, normal = self.policy.settings, noise[:, : self.policy.action_codec.spec.continuous]
        if settings.schedule_kwargs.pink_noise and settings.cost_limit is None and normal.numel():
            before = None if self.pink_processes is None else torch.from_numpy(self.pink_processes)
            normal[:], processes = pink_noise(normal, before, self.draws)
            self.pink_processes = processes.numpy()
        return latent, noise

    def _candidates(self, legal: np.ndarray | None, env: int) -> np.ndarray:
        """Uniform actions that are legal in this environment."""
        spec, own = self.policy.action_codec.spec, None if legal is None else legal[[env] * _CANDIDATES]
        candidates = uniform_action(spec, action_noise(spec, self.draws, _CANDIDATES))
        return self.policy.apply_action_masks(candidates, own, self.draws)

    def _with_noise(self, chosen: np.ndarray, previous: np.ndarray, acting: Acting, starts: np.ndarray) -> torch.Tensor:
        action, spec, noise = torch.from_numpy(chosen), self.policy.action_codec.spec, self.policy.settings.action_noise
        if acting.searching:
            return ez_greedy_action(torch.from_numpy(previous), torch.as_tensor(starts), spec, self.draws)
        if acting.uniform:
            return add_action_noise(action, spec, "random", 1, self.draws)
        if (process := self.noise_process(acting.noise)) is not None:
            action = shifted(action, torch.from_numpy(process(starts)))
        return add_action_noise(action, spec, noise.kind, noise.amount_at(acting.lifetime_steps), self.draws)

    def _last_observation(self, info: dict[str, Any]) -> Arrays | None:
        if (last := info.get("terminal_observation")) is None:
            warn(_NO_LAST_OBSERVATION)
            return None
        return self._encode(last, 1, "terminal_observation")

    def _encode(self, observation: Any, count: int, name: str = "observation") -> Arrays:
        arrays = self.policy.encode(observation, _RESET_GAVE_TWO)[0]
        if (found := len(next(iter(arrays.values())))) != count:
            raise ValueError(f"The VecEnv's {name!r} should be that of {count} environments, but is that of {found}.")
        return arrays


def _costs(infos: list[dict[str, Any]]) -> np.ndarray:
    return np.array([0 if info.get(ONLY_RESET) else step_cost(info) for info in infos], np.float32)


def _not_stored(error: ValueError, timestep: int) -> ValueError:
    return ValueError(f"At timestep {timestep}: {error} It was not stored.")


def legal_actions(policy: DreamerPolicy, env: VecEnv) -> np.ndarray | None:
    """The environments' present masks, encoded, if the model obeys them."""
    if not policy.settings.policy_kwargs.action_masks:
        return None
    masks = np.array(env.env_method("action_masks"))
    if isinstance(inner := innermost(env), FromVectorEnv):
        masks[inner.resetting] = True  # An episode that has ended may allow nothing.
    return policy.action_codec.encode_masks(masks, env.num_envs)
