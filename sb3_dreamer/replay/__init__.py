"""The replay of sequences."""

from sb3_dreamer.replay.buffer import SequenceReplayBuffer, Steps, Windows

__all__ = ["SequenceReplayBuffer", "Steps", "Windows"]
