"""A Gymnasium `VectorEnv` as an SB3 `VecEnv`."""

import time
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from gymnasium.wrappers.vector import DictInfoToList
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from sb3_dreamer.spaces.structure import adapted, adapted_space

# In the info of a step that only reset its environment. The action had no effect, and the observation is a first one.
ONLY_RESET = "sb3_dreamer.only_reset"


class FromVectorEnv(VecEnv):
    def __init__(self, env: VectorEnv) -> None:
        self.env, self.mode = DictInfoToList(env), AutoresetMode(env.metadata.get("autoreset_mode", "NextStep"))
        super().__init__(env.num_envs, adapted_space(env.single_observation_space), env.single_action_space)
        self._returns, self._lengths = np.zeros(env.num_envs), np.zeros(env.num_envs, int)
        self.resetting, self._start = np.zeros(env.num_envs, bool), time.time()

    def _each(self, batch: Any) -> list[Any]:
        return [adapted(x, self.observation_space) for x in iterate(self.env.observation_space, batch)]

    def _joined(self, items: Any, space: gym.Space | None = None) -> Any:
        space = self.observation_space if space is None else space
        empty: Any = create_empty_array(space, self.num_envs)
        return concatenate(space, items, empty)

    def reset(self) -> Any:
        batch, self.reset_infos = self.env.reset(seed=self._seeds[0], options=self._options[0] or None)
        self._reset_seeds()
        self._reset_options()
        self._returns[:] = self._lengths[:] = self.resetting[:] = 0
        return self._joined(self._each(batch))

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = self._joined(actions, self.action_space)

    def step_wait(self) -> VecEnvStepReturn:
        batch, rewards, terminated, truncated, infos = self.env.step(self._actions)
        observations, done = self._each(batch), np.logical_or(terminated, truncated)
        self._returns += rewards * ~self.resetting
        self._lengths += ~self.resetting
        for i, info in enumerate(infos):
            info |= {"TimeLimit.truncated": bool(truncated[i] and not terminated[i]), ONLY_RESET: self.resetting[i]}
            if done[i]:
                same_step = self.mode is AutoresetMode.SAME_STEP
                last = adapted(info.pop("final_obs"), self.observation_space) if same_step else observations[i]
                episode = {"r": float(self._returns[i]), "l": int(self._lengths[i]), "t": time.time() - self._start}
                info |= info.pop("final_info", {}) | {"terminal_observation": last, "episode": episode}
        self._returns[done] = self._lengths[done] = 0
        self.resetting = done & (self.mode is AutoresetMode.NEXT_STEP)
        if self.mode is AutoresetMode.DISABLED and done.any():
            first = self._each(self.env.reset(options={"reset_mask": done})[0])
            observations = [new if ended else old for new, old, ended in zip(first, observations, done, strict=True)]
        return self._joined(observations), np.array(rewards, np.float32), done, infos

    def close(self) -> None:
        self.env.close()

    def has_attr(self, attr_name: str) -> bool:
        # Asking an asynchronous worker for what it lacks would end it.
        inner = self.env.unwrapped
        if isinstance(inner, gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv):
            return all(inner.call("has_wrapper_attr", attr_name))
        return False

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name == "render_mode":
            return [self.env.render_mode for _ in self._get_indices(indices)]
        return self.env_method("get_wrapper_attr", attr_name, indices=indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self.env_method("set_wrapper_attr", attr_name, value, indices=indices)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if not hasattr(self.env.unwrapped, "call"):
            raise AttributeError(f"{self.env.unwrapped} has no single environments on which to call {method_name}.")
        if indices is not None and method_name != "get_wrapper_attr":
            raise ValueError("A VectorEnv calls a method on all of its environments. Leave out indices.")
        results = self.env.unwrapped.call(method_name, *args, **kwargs)
        return [results[i] for i in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
