"""Typed settings, the presets and sizes that fill them, and their validation."""

from sb3_dreamer.settings.schema import ActorCriticSettings, ModelSettings, OptimizerSettings, PolicySettings, Settings

__all__ = ["ActorCriticSettings", "ModelSettings", "OptimizerSettings", "PolicySettings", "Settings"]
