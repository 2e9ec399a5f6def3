"""Which windows an update trains on."""

from stable_baselines3.common.vec_env import VecNormalize

from sb3_dreamer.config import ScheduleSettings
from sb3_dreamer.replay import SequenceReplayBuffer, Windows
from sb3_dreamer.training.vec_normalize import fit_to_goals, fit_to_replay, normalize


def draw_windows(
    buffer: SequenceReplayBuffer, size: int, normalizer: VecNormalize | None, schedule: ScheduleSettings, update: int
) -> Windows:
    """For the model's update with this number.

    When it is the turn of long windows, the batch has as many steps as usual in fewer of them, if it holds several.
    """
    count = schedule.long_windows(size, buffer.batch_length)
    is_long = count and schedule.long_every and (update + 1) % schedule.long_every == 0
    windows = (is_long and buffer.sample_long(count, schedule.long_length)) or buffer.sample(size)
    if normalizer is None:
        return windows
    fit_to_replay(normalizer, buffer)
    fit_to_goals(normalizer, buffer, windows)
    return normalize(windows, normalizer)
