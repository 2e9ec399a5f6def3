"""The episodes that `learn_offline` keeps out of training, and the world model's error on them."""

import numpy as np
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecNormalize

from sb3_dreamer.learner.learner import Learner
from sb3_dreamer.nn import ranks
from sb3_dreamer.nn.runtime import Runtime, default_modes
from sb3_dreamer.queries.open_loop import figures_by_name, open_loop_accuracy
from sb3_dreamer.replay import SequenceReplayBuffer
from sb3_dreamer.spaces.observations import ObservationCodec
from sb3_dreamer.training.vec_normalize import normalize

_WINDOWS, _WATCHED, _AHEAD = 32, 5, 10
_LENGTH = _WATCHED + 2 * _AHEAD


def _runs(buffer: SequenceReplayBuffer) -> list[list[int]]:
    """The rows of episodes that follow one another in one environment, at least two windows' worth in each run.

    Windows cross the ends of episodes. If short ones were held out singly, few windows would be left on either side.
    """
    least = 2 * max(buffer.batch_length, buffer.schedule.long_length if buffer.schedule.long_every else 0, 32)
    runs: list[list[int]] = []
    by_last_row: dict[int, list[int]] = {}
    for rows in buffer.episode_rows():
        run = by_last_row.pop(int(buffer.read("previous", rows[:1])[0]), []) + rows.tolist()
        if len(run) >= least:
            runs.append(run)
        else:
            by_last_row[run[-1]] = run
    return runs


class HeldOut:
    """Evenly spaced episodes, which make up about `share` of the replay. From the same replay, always the same ones."""

    def __init__(self, buffer: SequenceReplayBuffer, share: float) -> None:
        self.buffer, self.made_for = buffer, (buffer.epoch, buffer.rows, share)
        runs = _runs(buffer) if share else []
        chosen = np.flatnonzero(np.diff(np.floor(share * np.arange(len(runs) + 1) + 0.5))) if len(runs) > 1 else ()
        self.rows = np.array([row for index in chosen for row in runs[index]], np.int64)
        self.ends = np.array([row for index in chosen for row in runs[index][_LENGTH:]], np.int64)
        """The rows at which a reported window lies wholly in held-out episodes."""

    def fits(self, buffer: SequenceReplayBuffer, share: float) -> bool:
        return self.made_for == (buffer.epoch, buffer.rows, share)

    @default_modes()
    @torch.no_grad()
    def measure_overfitting(self, learner: Learner, normalizer: VecNormalize | None) -> None:
        """Lets the world model measure its overfitting on these steps. Online, it has new steps for that."""
        buffer, world, count = self.buffer, learner.agent.world, _WINDOWS // 2
        if world.overfitting is None or "prior" in learner.optimizers.frozen or not ranks.all_agree(len(self.rows) > 0):
            return
        trained = buffer.generator.integers(buffer.rows.start, buffer.rows.stop, count)
        windows = buffer.ending_at(np.append(buffer.generator.choice(self.rows, count), trained), buffer.batch_length)
        if windows is not None:
            windows = windows._replace(fresh=np.isin(windows.rows[-1], self.rows))
            batch = learner.batch(normalize(windows, normalizer))
            draws = Runtime(learner.device)
            draws.generator.manual_seed(int(trained[0]))
            observed = world.observe(batch, draws)
            world.validate(observed, draws)
            buffer.refresh(windows.rows, {key: x.cpu().numpy() for key, x in world.rssm.pack(observed.feature).items()})

    @default_modes()
    @torch.no_grad()
    def report(
        self, learner: Learner, codec: ObservationCodec, normalizer: VecNormalize | None, logger: Logger
    ) -> None:
        """Logs the errors of open-loop predictions. Each report judges the same windows, with the same draws."""
        ends = np.random.default_rng(0).permutation(self.ends)[:_WINDOWS]
        if (windows := self.buffer.ending_at(ends, _LENGTH) if len(ends) else None) is None:
            return
        world, draws = learner.agent.inference_networks.world, Runtime(learner.device)
        draws.generator.manual_seed(0)
        batch = learner.batch(normalize(windows, normalizer))
        feature = world.observe(batch, draws, training=False).feature
        found = open_loop_accuracy(world, codec, batch, feature, _WATCHED, _AHEAD, draws).by_name
        for name, value in figures_by_name(found).items():
            logger.record(f"held_out/open_loop/{name}", value, exclude=("stdout", "log"))
        next_step = {name: by_horizon[1] for name, by_horizon in found.items()}
        if reward := next_step.pop("reward", None):
            logger.record("held_out/reward_error", reward.error)
        if shares := [figures.error / figures.baseline for figures in next_step.values() if figures.baseline]:
            logger.record("held_out/relative_error", np.mean(shares))
