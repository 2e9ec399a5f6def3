"""Steps of the environments, made ready for the replay."""

from typing import Any, NamedTuple

import numpy as np
import torch
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_dreamer.algorithm.action_noise import NoiseProcess
from sb3_dreamer.behavior.noise import disturbed, shifted
from sb3_dreamer.envs.vector import ONLY_RESET, FromVectorEnv
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.policies import DreamerPolicy, State
from sb3_dreamer.replay import Steps
from sb3_dreamer.replay.buffer import Arrays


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
    lifetime_steps: int
    noise: NoiseProcess | None


class Collector:
    """Holds the recurrent state of the training environments, apart from the policy, which evaluations use too."""

    def __init__(self, policy: DreamerPolicy) -> None:
        self.policy = policy
        self.draws = Runtime(torch.device("cpu"))
        self.state: State | None = None
        self._last_reset: tuple[VecEnv, Any] | None = None

    def lost_track(self, env: VecEnv, normalizer: VecNormalize | None) -> bool:
        """Whether the episodes cannot go on: something else, such as an evaluation, has reset the environments."""
        if self._last_reset is None or self._last_reset[0] is not env:
            return normalizer is not None and not hasattr(normalizer, "old_obs")
        return self._last_reset[1] is not env.unwrapped.reset_infos[0]

    def forget(self) -> None:
        """To be called when the algorithm resets the environments itself."""
        self._last_reset = None

    def step(
        self,
        env: VecEnv,
        normalizer: VecNormalize | None,
        observation: Any,
        starts: np.ndarray,
        acting: Acting,
        runtime: Runtime,
        timestep: int,
    ) -> Collected:
        """Acts on `observation`. The replay gets values from before `normalizer`, whose statistics drift."""
        policy = self.policy
        stored = arrays = self._encode(observation, timestep)
        if normalizer is not None:
            stored = self._encode(normalizer.get_original_obs(), timestep)
        state = policy.initial_state(env.num_envs) if self.state is None or starts.all() else self.state
        legal = self._legal(env, timestep)
        feature, action = policy.step(arrays, state, starts, self.draws, acting.explore, runtime, legal=legal)
        action = policy.obeying(self._disturbed(action, acting, starts), legal, self.draws)
        self.state = feature, action
        actions = policy.action_codec.decode(action)
        new_obs, rewards, dones, infos = env.step(actions)
        self._last_reset = env, env.unwrapped.reset_infos[0]

        timestep += env.num_envs
        arrival = self._encode(new_obs if normalizer is None else normalizer.get_original_obs(), timestep)
        reward = _finite_reward(rewards if normalizer is None else normalizer.get_original_reward(), timestep)
        done = np.array(dones, bool)
        terminal = done.copy()
        for i in np.flatnonzero(done):
            # The VecEnv has reset already, and put the episode's last observation aside.
            if (last := infos[i].get("terminal_observation")) is None:
                raise ValueError(f"Environment {i} ended an episode without info['terminal_observation'].")
            last = self._encode(last if normalizer is None else normalizer.unnormalize_obs(last), timestep)
            for key, array in arrival.items():
                array[i] = last[key][0]
            terminal[i] = not infos[i].get("TimeLimit.truncated", False)
        packed = {key: x.numpy() for key, x in policy.agent.world.rssm.pack(torch.from_numpy(feature)).items()}
        steps = Steps(stored, starts, packed, action, arrival, reward, done, terminal, action_masks=legal)
        idle = np.array([info.get(ONLY_RESET, False) for info in infos], bool)
        steps = steps.of(np.flatnonzero(~idle)) if idle.any() else steps
        return Collected(actions, new_obs, rewards, dones, list(infos), steps, done | idle)

    def _legal(self, env: VecEnv, timestep: int) -> np.ndarray | None:
        try:
            return legal_actions(self.policy, env)
        except ValueError as error:
            raise ValueError(f"At timestep {timestep}: {error}") from None

    def _disturbed(self, chosen: np.ndarray, acting: Acting, starts: np.ndarray) -> torch.Tensor:
        action, spec, noise = torch.from_numpy(chosen), self.policy.action_codec.spec, self.policy.settings.action_noise
        if acting.uniform:
            return disturbed(action, spec, "random", 1, self.draws)
        if acting.noise is not None:
            action = shifted(action, torch.from_numpy(acting.noise(starts)))
        return disturbed(action, spec, noise.kind, noise.amount_at(acting.lifetime_steps), self.draws)

    def _encode(self, observation: Any, timestep: int) -> Arrays:
        try:
            return self.policy.observation_codec.encode(observation)[0]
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


def _finite_reward(rewards: np.ndarray, timestep: int) -> np.ndarray:
    with np.errstate(over="ignore"):
        reward = np.array(rewards, np.float32).reshape(-1)
    for i in np.flatnonzero(~np.isfinite(reward)):
        raise ValueError(
            f"At timestep {timestep}: The 'reward' of environment {i} is {rewards[i]}, which is not a finite float32. "
            "It was not stored."
        )
    return reward
