"""The replay of sequences."""

from sb3_dreamer.replay.buffer import SequenceReplayBuffer, Steps, Windows
from sb3_dreamer.replay.samplers import Sampler

__all__ = ["Sampler", "SequenceReplayBuffer", "Steps", "Windows"]
