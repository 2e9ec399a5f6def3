"""Settings as attributes of the model, such as `model.gamma`, and changing them while it trains."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from sb3_dreamer.arguments import revise
from sb3_dreamer.config import Settings
from sb3_dreamer.config.model import Part
from sb3_dreamer.config.validation import checked
from sb3_dreamer.training.env_setup import check_rollouts

if TYPE_CHECKING:
    from sb3_dreamer.dreamer import Dreamer

# The attributes that are copied into `vars(model)`, where trackers such as W&B's callback look for a run's config.
TRACKED = (
    *("learning_rate", "gamma", "batch_size", "batch_length", "buffer_size", "learning_starts", "train_ratio"),
    *("train_freq", "horizon", "explore_until", "cost_limit"),
)


class Setting:
    """A field of `settings` as an attribute. Setting it, from a callback too, takes effect at the next step."""

    def __init__(self, fixed: bool = False, shown: Callable[[Any], Any] | None = None) -> None:
        self.fixed, self.shown = fixed, shown

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, model: "Dreamer | None", owner: type | None = None) -> Any:
        if model is None:
            return self
        value = getattr(model.settings, self.name)
        return value if self.shown is None else self.shown(value)

    def __set__(self, model: "Dreamer", value: Any) -> None:
        if self.fixed:
            raise AttributeError(
                f"The replay is built for its {self.name}. To change it, save the model with "
                f"include=['replay_buffer'], and call Dreamer.load(path, env, {self.name}={value!r})."
            )
        if value is None and self.name != "explore_until":
            raise TypeError(f"{self.name} cannot be set to None.")
        if self.name == "cost_limit" and model.settings.cost_limit is None:
            raise ValueError("The model has learned no cost. Pass cost_limit when you build it.")
        _reconfigure(model, revise(model.settings, {self.name: value}))


def update_tracked(model: "Dreamer") -> None:
    vars(model).update({name: getattr(model, name) for name in TRACKED})


def set_frozen(model: "Dreamer", parts: frozenset[str]) -> None:
    frozen = checked(sorted(parts), tuple[Part, ...], "parts")
    model_kwargs = dataclasses.replace(model.settings.model_kwargs, frozen=frozen)
    _reconfigure(model, dataclasses.replace(model.settings, model_kwargs=model_kwargs))


def _reconfigure(model: "Dreamer", settings: Settings) -> None:
    check_rollouts(settings, model.n_envs)
    model.settings = settings
    update_tracked(model)
    if hasattr(model, "trainer"):
        model.policy.reconfigure(settings)
        model.learner.reconfigure(settings)
