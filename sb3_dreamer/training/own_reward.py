"""`reward_fn`: a reward of the user's own, on which every update trains in place of the environment's."""

import inspect
import pkgutil
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from torch import Tensor

from sb3_dreamer.agent import RewardOverride
from sb3_dreamer.behavior.imagination import Imagined
from sb3_dreamer.config.validation import SettingError
from sb3_dreamer.queries.imagine import RewardInSpace
from sb3_dreamer.spaces.observations import ObservationCodec

RewardFunction = Callable[[Imagined], Tensor]


class OwnReward(NamedTuple):
    """A file holds the name alone. So a loaded model predicts without the user's code, and needs it only to train."""

    name: str
    reward: RewardInSpace | None = None

    def override(self) -> RewardOverride:
        if self.reward is None:
            raise ValueError(
                f"The model trains on reward_fn={self.name!r}, and its file holds no code. Pass the function to "
                "Dreamer.load(..., reward_fn=...), or pass None to train on the environment's reward."
            )
        return RewardOverride(self.reward, None)


def own_reward(given: Any, codec: ObservationCodec) -> OwnReward | None:
    """From a function, its dotted name, or None."""
    if given is None:
        return None
    try:
        function = pkgutil.resolve_name(given) if isinstance(given, str) else given
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingError(
            f"reward_fn is {given!r}, which cannot be imported: {error}. Write 'module.function', with the module "
            "installed or on PYTHONPATH.",
            "reward_fn",
        ) from error
    if not callable(function):
        raise SettingError(
            f"reward_fn must be a function of an Imagined, or its dotted name, but is {given!r:.80}.", "reward_fn"
        )
    name = f"{given.__module__}.{given.__qualname__}" if inspect.isfunction(given) else f"<{type(given).__name__}>"
    return OwnReward(given if isinstance(given, str) else name, RewardInSpace(function, codec))


def saved_reward(name: str | None, codec: ObservationCodec, may_import: bool) -> OwnReward | None:
    """From the name in a file. A lambda, for one, cannot be imported."""
    if may_import:
        with suppress(SettingError):
            return own_reward(name, codec)
    return None if name is None else OwnReward(name)
