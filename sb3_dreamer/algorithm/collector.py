"""Steps of the environments, made ready for the replay."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_dreamer.algorithm.action_noise import NoiseProcess
from sb3_dreamer.algorithm.replay_setup import stored_state
from sb3_dreamer.algorithm.resets import ResetWatch
from sb3_dreamer.algorithm.step_results import finite_rewards, unpack
from sb3_dreamer.behavior.noise import disturbed, held, shifted
from sb3_dreamer.envs.vector import ONLY_RESET, FromVectorEnv, prompt_ends
from sb3_dreamer.nn.runtime import Runtime, default_modes
from sb3_dreamer.policies import DreamerPolicy, State
from sb3_dreamer.replay import Steps
from sb3_dreamer.replay.buffer import Arrays

_UNSEEN_ENDS = (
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


class Acting(NamedTuple):
    """Who chooses the next action, and what disturbs it."""

    explore: bool
    uniform: bool
    searching: bool
    lifetime_steps: int
    noise: ActionNoise | None


class Collector:
    """Holds the recurrent state of the training environments, apart from the policy, which evaluations use too."""

    def __init__(self, policy: DreamerPolicy, runtime: Runtime) -> None:
        self.policy, self.runtime = policy, runtime
        self.draws = Runtime(torch.device("cpu"))
        self.state: State | None = None
        self.noise: NoiseProcess | None = None
        self._watch: ResetWatch | None = None
        self._known_resets = 0

    def _lost_track(self, env: VecEnv, normalizer: VecNormalize | None) -> bool:
        """Whether the episodes cannot go on: something else, such as an evaluation, has reset the environments."""
        if self._watch is None or self._watch.env is not env:
            return normalizer is not None and not hasattr(normalizer, "old_obs")
        return self._watch.count != self._known_resets

    def has_steps_waiting(self) -> bool:
        """Never: the environments step only when they are asked to."""
        return False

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
        wait: Callable[[], None] = lambda: None,
    ) -> Collected:
        """Acts on `observation`, or resets first if it is None or out of date. The action is sent after `wait`.

        The replay gets values from before `normalizer`, whose statistics drift.
        """
        count = env.num_envs
        if observation is None or starts is None or self._lost_track(env, normalizer):
            observation, starts = env.reset(), np.ones(count, bool)
        with _at(timestep):
            stored = arrays = self._encode(observation, count)
            if normalizer is not None:
                stored = self._encode(normalizer.get_original_obs(), count)
            legal = legal_actions(self.policy, env)
        packed, action = self._act(arrays, starts, acting, legal)
        actions = self.policy.action_codec.decode(action)
        wait()
        result = env.step(actions)
        if self._watch is None or self._watch.env is not env:
            self._watch = ResetWatch(env)
        self._known_resets = self._watch.count

        with _at(timestep + count):
            new_obs, rewards, done, infos = unpack(result, count)
            done, infos = prompt_ends(new_obs, done, infos)
            arrival = self._encode(new_obs if normalizer is None else normalizer.get_original_obs(), count)
            reward = finite_rewards(rewards if normalizer is None else normalizer.get_original_reward(), count)
            for i in np.flatnonzero(done):
                # The VecEnv has reset already, and put the episode's last observation aside.
                last = self._last_observation(infos[i], normalizer)
                for key, array in arrival.items():
                    array[i] = stored[key][i] if last is None else last[key][0]
        terminal = done & [not info.get("TimeLimit.truncated", False) for info in infos]
        if terminal.any() and not self.policy.settings.model_kwargs.continue_head:
            warnings.warn(_UNSEEN_ENDS, stacklevel=6)
        steps = Steps(stored, starts, packed, action, arrival, reward, done, terminal, action_masks=legal, infos=infos)
        idle = np.array([info.get(ONLY_RESET, False) for info in infos], bool)
        steps = steps.of(np.flatnonzero(~idle)) if idle.any() else steps
        return Collected(actions, new_obs, rewards, done, infos, steps, done | idle)

    @default_modes()
    def _act(
        self, observation: Arrays, starts: np.ndarray, acting: Acting, legal: np.ndarray | None
    ) -> tuple[Arrays, np.ndarray]:
        """The latent state as the replay keeps it, and the encoded action."""
        policy = self.policy
        state = policy.initial_state(len(starts)) if self.state is None or starts.all() else self.state
        feature, action = policy.step(observation, state, starts, self.draws, acting.explore, self.runtime, legal=legal)
        action = policy.obeying(self._disturbed(action, state[1], acting, starts), legal, self.draws)
        self.state = feature, action
        return stored_state(policy, feature), action

    def _disturbed(self, chosen: np.ndarray, previous: np.ndarray, acting: Acting, starts: np.ndarray) -> torch.Tensor:
        action, spec, noise = torch.from_numpy(chosen), self.policy.action_codec.spec, self.policy.settings.action_noise
        if acting.searching:
            return held(torch.from_numpy(previous), torch.as_tensor(starts), spec, self.draws)
        if acting.uniform:
            return disturbed(action, spec, "random", 1, self.draws)
        if acting.explore and self.policy.agent.exploration.has_own_actor:
            epsilon = self.policy.settings.schedule_kwargs.explorer_epsilon
            action = disturbed(action, spec, "epsilon", epsilon, self.draws)
        if (process := self.noise_process(acting.noise)) is not None:
            action = shifted(action, torch.from_numpy(process(starts)))
        return disturbed(action, spec, noise.kind, noise.amount_at(acting.lifetime_steps), self.draws)

    def _last_observation(self, info: dict[str, Any], normalizer: VecNormalize | None) -> Arrays | None:
        if (last := info.get("terminal_observation")) is None:
            warnings.warn(_NO_LAST_OBSERVATION, stacklevel=7)
            return None
        return self._encode(last if normalizer is None else normalizer.unnormalize_obs(last), 1, "terminal_observation")

    def _encode(self, observation: Any, count: int, name: str = "observation") -> Arrays:
        arrays = self.policy.encode(observation, _RESET_GAVE_TWO)[0]
        if (found := len(next(iter(arrays.values())))) != count:
            raise ValueError(f"The VecEnv's {name!r} should be that of {count} environments, but is that of {found}.")
        return arrays


@contextmanager
def _at(timestep: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"At timestep {timestep}: {error} It was not stored.") from None


def legal_actions(policy: DreamerPolicy, env: VecEnv) -> np.ndarray | None:
    """The environments' present masks, encoded, if the model obeys them."""
    if not policy.settings.policy_kwargs.action_masks:
        return None
    masks = np.array(env.env_method("action_masks"))
    if isinstance(env, FromVectorEnv):
        masks[env.resetting] = True  # An episode that has ended may allow nothing.
    return policy.action_codec.encode_masks(masks, env.num_envs)
