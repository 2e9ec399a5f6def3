"""Refuses settings that the spaces, or the other settings, would leave without effect."""

from collections.abc import Mapping
from typing import Any

from sb3_dreamer.settings import Settings
from sb3_dreamer.world.specs import ActionSpec, ObservationSpec


def reasons(settings: Settings, observations: Mapping[str, ObservationSpec], action: ActionSpec) -> dict[str, str]:
    """Why each key of the nested settings that has no effect has none."""
    model, behavior = settings.model_kwargs, settings.actor_critic_kwargs
    kinds = {spec.kind for spec in observations.values()}
    binned = any("two_hot" in output for output in (model.reward_output, behavior.critic_output))
    rules = [
        ("image" not in kinds, "no observation is read as an image", "image_network image_depth image_scale"),
        ("vector" not in kinds, "no observation is read as a vector", "vector_scale"),
        ("symbols" not in kinds, "no observation is read as symbols", "symbols_scale"),
        (kinds == {"image"}, "every observation is read as an image", "encoder_layers decoder_layers"),
        (kinds == {"symbols"}, "every observation is read as symbols", "standardize"),
        (not action.continuous, "no action is continuous", "min_std max_std"),
        (model.cell != "block", f"cell is {model.cell!r}", "blocks"),
        (model.latent != "categorical", f"latent is {model.latent!r}", "classes unimix"),
        (model.latent == "categorical", "latent is 'categorical'", "latent_min_std"),
        (not binned, "neither reward_output nor critic_output has bins", "bins bin_limit"),
        (not behavior.slow_scale, "slow_scale is 0", "slow_rate"),
    ]
    return {key: reason for applies, reason, keys in rules if applies for key in keys.split()}


def refuse_ignored(
    arguments: Mapping[str, Any], settings: Settings, observations: Mapping[str, ObservationSpec], action: ActionSpec
) -> None:
    ignored = reasons(settings, observations, action)
    for group in ("policy_kwargs", "model_kwargs", "actor_critic_kwargs"):
        for key in (key for key in arguments.get(group) or () if key in ignored):
            raise ValueError(f"{group}[{key!r}] would be ignored, because {ignored[key]}. Leave it out.")
