"""Environments with their suite's usual preprocessing. Nothing here knows of Dreamer."""

from sb3_dreamer.envs.make import make_env

__all__ = ["make_env"]
