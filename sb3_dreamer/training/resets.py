"""Noticing that something else, such as an evaluation, has reset the training environments."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_dreamer.envs.vector import FromVectorEnv
from sb3_dreamer.training.env_setup import innermost


class ResetWatch:
    """Counts the resets of a `VecEnv`, and of each environment inside it that lives in this process.

    A wrapper would not do: `EvalCallback(env)` puts wrappers of its own around the user's object. So the count is kept
    on that object, by an attribute that stands in front of its `reset` method.
    """

    def __init__(self, env: VecEnv) -> None:
        # The parts come first, so that a deep copy has made them by the time that it meets their counters.
        self.env, self._parts = env, list(_resettable(innermost(env)))
        self._resets = [_CountedReset.on(part) for part in self._parts]

    @property
    def count(self) -> int:
        return sum(reset.calls for reset in self._resets)


def _resettable(env: VecEnv) -> Iterator[Any]:
    yield env
    if isinstance(env, FromVectorEnv):
        yield env.env.unwrapped
    if isinstance(env, DummyVecEnv):
        for single in env.envs:
            while isinstance(single, gym.Wrapper):
                single = single.env
            yield single


class _CountedReset:
    def __init__(self, env: Any) -> None:
        self.env, self.own, self.calls = env, vars(env).get("reset"), 0

    @classmethod
    def on(cls, env: Any) -> "_CountedReset":
        if not isinstance(vars(env).get("reset"), cls):
            vars(env)["reset"] = cls(env)
        return vars(env)["reset"]

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """The method itself. Under this name `inspect.signature`, and so Gymnasium's checker, finds it."""
        return self.own or type(self.env).reset.__get__(self.env)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.calls += 1
        return self.__wrapped__(*args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_CountedReset":
        # An environment may copy its own `__dict__` in order to restore it later, and must then still reset itself.
        if id(self.env) not in memo:
            return self
        twin = memo[id(self)] = copy.copy(self)
        twin.env, twin.own = memo[id(self.env)], copy.deepcopy(self.own, memo)
        return twin
