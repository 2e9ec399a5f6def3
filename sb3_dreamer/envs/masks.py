"""Action masks that an environment gives in its info or its observation."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from sb3_dreamer.spaces.structure import lookup


class MasksFromKey(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Offers them through `action_masks()`, as sb3-contrib does."""

    def __init__(self, env: gym.Env, key: str) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, key=key)
        gym.Wrapper.__init__(self, env)
        self._key, self._observation, self._info = key, None, dict[str, Any]()

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        self._observation, self._info = result = self.env.reset(**arguments)
        return result

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        self._observation, *_, self._info = result = self.env.step(action)
        return result

    def action_masks(self) -> np.ndarray:
        try:
            masks = self._info[self._key] if self._key in self._info else lookup(self._observation, self._key)
        except KeyError:
            raise ValueError(
                f"mask_key={self._key!r} is in neither the observation nor the info, which has {list(self._info)}. "
                "Both reset() and step() must give it."
            ) from None
        # For MultiDiscrete, Gymnasium has a tuple with a mask for each element.
        return np.hstack(masks) if isinstance(masks, tuple) else np.array(masks).ravel()
