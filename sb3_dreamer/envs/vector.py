"""A Gymnasium `VectorEnv` as an SB3 `VecEnv`."""

import itertools
import time
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from sb3_dreamer.envs import contract
from sb3_dreamer.spaces.structure import adapted, adapted_space

# In the info of a step that only reset its environment. The action had no effect, and the observation is a first one.
ONLY_RESET = "sb3_dreamer.only_reset"
# In the info of the step before it: what a `VecEnv` says in the info of an episode's last step.
_ENDING = "sb3_dreamer.ending"
# The second is the name before Gymnasium 1.0, which other simulators still use.
_FINAL_KEYS = ("final_obs", "final_observation")


def prompt_ends(observation: Any, dones: np.ndarray, infos: Sequence[dict[str, Any]]) -> tuple[np.ndarray, Any]:
    """A step's dones and infos, with each end that `FromVectorEnv` reports late moved back to the step that made it."""
    if not any(_ENDING in info or info.get(ONLY_RESET) for info in infos):
        return dones, infos
    dones, infos = np.array(dones), [dict(info) for info in infos]
    for i, info in enumerate(infos):
        dones[i] = _ENDING in info
        if dones[i]:
            last = {key: x[i] for key, x in observation.items()} if isinstance(observation, dict) else observation[i]
            info |= info.pop(_ENDING) | {"terminal_observation": last}
        elif info.get(ONLY_RESET):
            infos[i] = {key: x for key, x in info.items() if key not in ("episode", "terminal_observation")}
    return dones, infos


def _autoreset_mode(env: VectorEnv) -> AutoresetMode:
    """What an instance says of itself comes first, since others write their mode into the metadata of its class."""
    layers = [env]
    while isinstance(layers[-1], VectorWrapper):
        layers.append(layers[-1].env)
    # A wrapper that changes the mode says so in metadata of its own.
    for outer, inner in itertools.pairwise(layers):
        if (mode := outer.metadata.get("autoreset_mode")) != inner.metadata.get("autoreset_mode") and mode is not None:
            return AutoresetMode(mode)
    declared = {} if env.unwrapped.metadata is VectorEnv.metadata else env.unwrapped.metadata
    return AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared.get("autoreset_mode", "NextStep")))


def _info_of(infos: Mapping[str, Any], i: int, count: int) -> dict[str, Any]:
    """One environment's part. The key "_x" says which have an "x". What has no row for each is common to all."""
    own = {}
    for key, value in infos.items():
        if (str(key).startswith("_") and str(key)[1:] in infos) or (f"_{key}" in infos and not infos[f"_{key}"][i]):
            continue
        if isinstance(value, Mapping):
            own[key] = _info_of(value, i, count)
        else:
            rows = (len(value),) if isinstance(value, list | tuple) else tuple(getattr(value, "shape", ()))[:1]
            own[key] = value[i] if rows == (count,) else value
    return own


class FromVectorEnv(VecEnv):
    """A `VecEnv`'s `done` promises that the observation is a first one, which is when `predict` clears its memory.

    In next-step mode that observation comes a step after the end. So `done` comes with it, on a step that has no reward
    and is not counted in the episode's length.
    """

    def __init__(self, env: VectorEnv) -> None:
        contract.check_spaces(env, "single_observation_space", "single_action_space")
        self.env, self.mode = env, _autoreset_mode(env)
        self._batch_space = batch_space(env.single_observation_space, env.num_envs)
        super().__init__(env.num_envs, adapted_space(env.single_observation_space), env.single_action_space)
        self._returns, self._lengths = np.zeros(env.num_envs), np.zeros(env.num_envs, int)
        self._held_back: dict[int, dict[str, Any]] = {}
        self._start = time.time()

    @property
    def resetting(self) -> np.ndarray:
        """Which environments the next step will only reset."""
        return np.isin(np.arange(self.num_envs), list(self._held_back))

    def _each(self, batch: Any) -> list[Any]:
        rows = iterate(self._batch_space, contract.member(batch, self._batch_space))
        return [adapted(row, self.observation_space) for row in rows]

    def _each_info(self, infos: Any, method: str) -> list[dict[str, Any]]:
        if isinstance(infos, list | tuple) and len(infos) == self.num_envs:
            return [contract.info_dict(info, method) for info in infos]
        infos = contract.info_dict(infos, method)
        return [_info_of(infos, i, self.num_envs) for i in range(self.num_envs)]

    def _joined(self, items: Any, space: gym.Space | None = None) -> Any:
        space = self.observation_space if space is None else space
        empty: Any = create_empty_array(space, self.num_envs)
        return concatenate(space, items, empty)

    def _reset(self, **arguments: Any) -> tuple[list[Any], list[dict[str, Any]]]:
        batch, infos = contract.unpacked(self.env.reset(**arguments), "reset", contract.RESET_RESULTS)
        return self._each(batch), self._each_info(infos, "reset")

    def reset(self) -> Any:
        if not all(data_equivalence(options, self._options[0], exact=True) for options in self._options):
            raise ValueError("A VectorEnv resets all of its environments with the same options. Give one dict.")
        observations, self.reset_infos = self._reset(seed=self._seeds[0], options=self._options[0] or None)
        self._reset_seeds()
        self._reset_options()
        self._returns[:] = self._lengths[:] = 0
        self._held_back = {}
        return self._joined(observations)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = self._joined(actions, self.action_space)

    def step_wait(self) -> VecEnvStepReturn:
        results = contract.unpacked(self.env.step(self._actions), "step", contract.STEP_RESULTS)
        observations, infos, shape = self._each(results[0]), self._each_info(results[4], "step"), (self.num_envs,)
        terminated = contract.flags(results[2], shape, "terminated")
        ended, idle = terminated | contract.flags(results[3], shape, "truncated"), self.resetting
        if (ended & idle).any():
            raise ValueError(
                "The vector environment ended an episode on the step after an end, which in next-step mode only "
                "resets. Set its metadata['autoreset_mode'] to the AutoresetMode that it follows."
            )
        rewards = np.where(idle, 0, contract.numbers(results[1], shape, "reward"))
        self._returns += rewards
        self._lengths += ~idle
        held_back, self._held_back = self._held_back, {}
        for i, info in enumerate(infos):
            info.pop("episode", None)  # Gymnasium's own statistics, which would be counted beside ours.
            info |= {"TimeLimit.truncated": False, ONLY_RESET: bool(idle[i])} | held_back.get(i, {})
            if ended[i]:
                self._end_episode(i, observations[i], info, not terminated[i])
        if self.mode is AutoresetMode.DISABLED and ended.any():
            first, first_infos = self._reset(options={"reset_mask": ended.copy()})
            for i in np.flatnonzero(ended).tolist():
                observations[i], self.reset_infos[i] = first[i], first_infos[i]
        dones = idle if self.mode is AutoresetMode.NEXT_STEP else ended
        return self._joined(observations), rewards.astype(np.float32), dones, infos

    def _end_episode(self, i: int, observation: Any, info: dict[str, Any], truncated: bool) -> None:
        final = [info[key] for key in _FINAL_KEYS if key in info]
        # Only an environment that has reset already sends this, which counts for more than a class's metadata.
        if final and (self.mode is AutoresetMode.SAME_STEP or not hasattr(self.env.unwrapped, "autoreset_mode")):
            self.mode = AutoresetMode.SAME_STEP
            observation = adapted(contract.member(final[0], self.env.single_observation_space), self.observation_space)
            info |= info.pop("final_info", None) or {}
        elif self.mode is AutoresetMode.SAME_STEP:
            raise ValueError(
                "The vector environment's autoreset_mode is SAME_STEP, but it ended an episode without "
                "info['final_obs']. Give the last observation there, or declare the mode that it follows."
            )
        episode = {"r": float(self._returns[i]), "l": int(self._lengths[i]), "t": time.time() - self._start}
        ending = {"TimeLimit.truncated": bool(truncated), "terminal_observation": observation, "episode": episode}
        self._returns[i] = self._lengths[i] = 0
        if self.mode is AutoresetMode.NEXT_STEP:
            info[_ENDING] = self._held_back[i] = ending
        else:
            info |= ending

    def get_images(self) -> Sequence[np.ndarray | None]:
        frames: Any = self.env.render()
        return [None] * self.num_envs if frames is None else list(frames)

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
        # `evaluate_policy` takes an episode's return and length from the info only if there is a Monitor.
        inner = self.env.unwrapped
        if wrapper_class is Monitor or not isinstance(inner, gym.vector.SyncVectorEnv):
            return [wrapper_class is Monitor for _ in self._get_indices(indices)]
        return [is_wrapped(inner.envs[i], wrapper_class) for i in self._get_indices(indices)]
