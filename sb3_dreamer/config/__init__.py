"""Typed, frozen settings, and the presets that fill them."""

from sb3_dreamer.config.behavior import ActorCriticSettings, NoiseSettings
from sb3_dreamer.config.model import ModelSettings
from sb3_dreamer.config.optimizer import OptimizerSettings
from sb3_dreamer.config.policy import PolicySettings
from sb3_dreamer.config.schedule import ScheduleSettings
from sb3_dreamer.config.schema import Settings

__all__ = [
    "ActorCriticSettings",
    "ModelSettings",
    "NoiseSettings",
    "OptimizerSettings",
    "PolicySettings",
    "ScheduleSettings",
    "Settings",
]
