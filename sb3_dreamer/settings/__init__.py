"""Typed, frozen settings, and the presets that fill them."""

from sb3_dreamer.settings.behavior import ActorCriticSettings, NoiseSettings
from sb3_dreamer.settings.model import ModelSettings
from sb3_dreamer.settings.optimizer import OptimizerSettings
from sb3_dreamer.settings.policy import PolicySettings
from sb3_dreamer.settings.schedule import ScheduleSettings
from sb3_dreamer.settings.schema import Settings

__all__ = [
    "ActorCriticSettings",
    "ModelSettings",
    "NoiseSettings",
    "OptimizerSettings",
    "PolicySettings",
    "ScheduleSettings",
    "Settings",
]
