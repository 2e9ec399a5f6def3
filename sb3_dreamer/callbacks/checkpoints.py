"""Runs that survive the loss of their process or their machine."""

import os
import signal
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv

from sb3_dreamer.callbacks.checkpoint_folder import CheckpointFolder
from sb3_dreamer.config.validation import PositiveInt, checked
from sb3_dreamer.dreamer import Dreamer
from sb3_dreamer.nn import ranks
from sb3_dreamer.training import torchrun
from sb3_dreamer.training.logs import crossed_multiple
from sb3_dreamer.utils.signals import Overdue, StopSignals

# What a `VecEnv` raises once the process of one of its environments has ended.
LOST_WORKER = EOFError, ConnectionError
# These leave the model whole. On Windows, Ctrl-C ends the wait for a worker with an InterruptedError.
_CUT_SHORT = *LOST_WORKER, InterruptedError


class ResumeCallback(BaseCallback):
    """Saves checkpoints, replay included: at intervals, when `learn` ends, and when an environment's process dies.

    Ctrl-C and SIGTERM stop `learn` with a checkpoint, at the end of the step. What takes more than three seconds to get
    there, such as an evaluation, is interrupted. After SIGTERM `learn` returns, and after Ctrl-C it raises as usual.

    A checkpoint is whole or absent, and the one before it is kept too. It writes only what has changed in the replay.

    A signal handler that was installed from C is replaced by Python's. A SIGTERM before `learn` ends the process.

    :param folder: A folder for this run alone.
    :param every: The timesteps between two checkpoints.
    """

    model: Dreamer

    def __init__(self, folder: str | os.PathLike, every: float = 10_000) -> None:
        super().__init__()
        self.root, self.every = Path(folder), checked(every, PositiveInt, "every")
        self.checkpoints, self.signals = CheckpointFolder(self.root), StopSignals()

    @property
    def terminated(self) -> bool:
        """Whether SIGTERM has stopped the last `learn`."""
        return signal.SIGTERM in self.signals.received

    def load(self, env: GymEnv | str | None = None, **options: Any) -> Dreamer | None:
        """The model of the latest whole checkpoint, with its replay, or None if the folder has no checkpoint.

        :param env: The environment to go on training in. It starts new episodes.
        :param options: As in `Dreamer.load`.
        """
        torchrun.join(options.get("device", "auto"))
        self.checkpoints.lock()
        try:
            return self.checkpoints.load_latest(env, lambda *_: options)
        except BaseException:
            self.checkpoints.unlock()
            raise

    def _on_training_start(self) -> None:
        if not isinstance(self.model, Dreamer):
            raise TypeError(f"ResumeCallback saves a Dreamer, but got a {type(self.model).__name__}.")
        ending = self.model.after_learning
        self.checkpoints.lock()
        ending.callback(self.checkpoints.unlock)
        if self.checkpoints.holds_another_run():
            raise FileExistsError(
                f"{self.root} holds another run's checkpoints. Go on with it by load(), or give a new folder."
            )
        # Ranks must all stop at the same step, so none of them may be interrupted.
        self.signals = ending.enter_context(StopSignals(insist=ranks.count() == 1))
        ending.push(self._on_exit)

    def _on_step(self) -> bool:
        if crossed_multiple(self.model, self.every):
            self.checkpoints.save(self.model)
        return not self.signals.received

    def _on_training_end(self) -> None:
        self.signals.settle()
        if not self.checkpoints.is_up_to_date(self.model):
            self.checkpoints.save(self.model)
        self.signals.release()

    def _on_exit(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        """For the ends of `learn` that skip `on_training_end`. Returns whether the error is only a signal's effect.

        Any other error may have left the model half changed, or have diverged, and so must not displace a checkpoint.
        """
        if error is None or (isinstance(error, (KeyboardInterrupt, *_CUT_SHORT)) and ranks.count() == 1):
            self._on_training_end()
            return bool(self.signals.received) and isinstance(error, (Overdue, *_CUT_SHORT))
        return False
