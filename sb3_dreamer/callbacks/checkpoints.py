"""Runs that survive the loss of their process or their machine."""

import errno
import json
import os
import re
import signal
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv

from sb3_dreamer.algorithm import torchrun
from sb3_dreamer.algorithm.logs import passed
from sb3_dreamer.dreamer import Dreamer
from sb3_dreamer.nn import ranks
from sb3_dreamer.replay.journal import Journal
from sb3_dreamer.saving.files import Damaged, check_header, header, read_member, reading, writing
from sb3_dreamer.settings.validation import Count, checked
from sb3_dreamer.utils.interrupts import uninterrupted

# The options for `Dreamer.load`, given the notes that were saved with a checkpoint.
_Options = Callable[[dict[str, Any]], dict[str, Any]]
_OWN_FILE = re.compile(r"(model|rows|states)-(\d+)\.zip|\.(model|rows|states)-.*\.tmp")


class ResumeCallback(BaseCallback):
    """Saves checkpoints, replay included: at intervals, when `learn` ends, on Ctrl-C, and on SIGTERM, which stops it.

    A checkpoint is whole or absent, and the one before it is kept too. It writes only what has changed in the replay.

    :param folder: A folder for this run alone.
    :param every: The timesteps between two checkpoints.
    """

    model: Dreamer

    def __init__(self, folder: str | os.PathLike, every: float = 10_000) -> None:
        super().__init__()
        self.root, self.every = Path(folder), checked(every, Count, "every")
        self.terminated = False
        """Whether SIGTERM has stopped the last `learn`."""
        self._notes: dict[str, Any] = {}
        self._lock: FileLock | None = None
        # The files of the checkpoint from which the run goes on, and the steps and updates at which it was taken.
        self._files: set[str] = set()
        self._saved_at: tuple[int, int] | None = None

    def _take_folder(self) -> None:
        if self._lock is None:
            self._folder = self.root / f"rank-{ranks.rank()}" if ranks.rank() else self.root
            self._folder.mkdir(parents=True, exist_ok=True)
            self._lock, self._journal = FileLock(self._folder / "lock", thread_local=False), Journal(self._folder)
        if not self._lock.is_locked:
            try:
                self._lock.acquire(blocking=False)
            except Timeout:
                raise BlockingIOError(f"Another run is using {self.root}. Give this one a folder of its own.") from None

    def _release_folder(self) -> None:
        if self._lock is not None:
            self._lock.release()

    def _numbers(self) -> list[int]:
        found = (re.fullmatch(r"model-(\d+)\.zip", path.name) for path in self._folder.iterdir())
        return sorted(int(match[1]) for match in found if match)

    def load(self, env: GymEnv | str | None = None, **options: Any) -> Dreamer | None:
        """The model of the latest whole checkpoint, with its replay, or None if the folder has no checkpoint.

        :param env: The environment to go on training in. It starts new episodes.
        :param options: As in `Dreamer.load`.
        """
        torchrun.join(options.get("device", "auto"))
        self._take_folder()
        try:
            return self._load_latest(env, lambda _: options)
        except BaseException:
            self._release_folder()
            raise

    def _load_latest(self, env: GymEnv | str | None, options: _Options) -> Dreamer | None:
        numbers, faults = self._numbers(), list[Exception]()
        # A rank may have died before it saved what the others have.
        while (number := ranks.all_reduce_min(max(numbers, default=0))) > 0:
            model, numbers = None, [n for n in numbers if n < number]
            try:
                model = self._load(number, env, options)
            except (Damaged, FileNotFoundError) as fault:
                faults.append(fault)
            if ranks.all_agree(model is not None):
                for skipped in faults:
                    warnings.warn(f"The run goes on from an earlier checkpoint. {skipped}", stacklevel=3)
                return model
        # Ranks that were killed during their first checkpoint start afresh. Any later one must not be overwritten.
        if not ranks.all_agree(not faults and max(numbers, default=0) <= 1):
            raise Damaged(
                f"No checkpoint in {self.root} is whole for all {ranks.count()} processes. "
                + " ".join(map(str, faults))
            )
        self._files = {f"model-{number}.zip" for number in numbers}
        return None

    def _load(self, number: int, env: GymEnv | str | None, options: _Options) -> Dreamer:
        path = self._folder / f"model-{number}.zip"
        with reading(path, "", "checkpoint") as archive:
            saved = json.loads(read_member(archive, "checkpoint"))
        check_header(saved, "checkpoint")
        if saved["ranks"] != ranks.count():
            raise ValueError(
                f"{self.root} was written by {saved['ranks']} processes, and this run has {ranks.count()}."
            )
        model = Dreamer.load(path, env, **options(saved["notes"]))
        self._journal.read(model.replay_buffer, saved["replay"])
        self._files, self._notes = {path.name, *(part.name for part in self._journal.parts)}, saved["notes"]
        self._saved_at = model.num_timesteps, model.trainer.n_updates
        return model

    def _on_training_start(self) -> None:
        if not isinstance(self.model, Dreamer):
            raise TypeError(f"ResumeCallback saves a Dreamer, but got a {type(self.model).__name__}.")
        self._take_folder()
        self.model.after_learning.callback(self._release_folder)
        if self._numbers() and not self._files:
            raise FileExistsError(
                f"{self.root} holds another run's checkpoints. Go on with it by load(), or give a new folder."
            )
        self.terminated = False
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, lambda *_: setattr(self, "terminated", True))
            self.model.after_learning.callback(
                signal.signal, signal.SIGTERM, signal.SIG_DFL if previous is None else previous
            )

    def _on_step(self) -> bool:
        if passed(self.model, self.every):
            self._save()
        return not self.terminated

    def _on_training_end(self) -> None:
        if self._saved_at != (self.model.num_timesteps, self.model.trainer.n_updates):
            self._save()

    def _save(self) -> None:
        model, number = self.model, -ranks.all_reduce_min(-max(self._numbers(), default=0)) + 1
        with uninterrupted():
            try:
                replay = self._journal.write(model.replay_buffer, number)
                saved = header("checkpoint") | {"replay": replay, "ranks": ranks.count(), "notes": self._notes}
                with writing(self._folder / f"model-{number}.zip", ".zip") as archive:
                    model.write_archive(archive)
                    archive.writestr("checkpoint", json.dumps(saved))
            except OSError as error:
                self._delete(lambda match: not match[2] or int(match[2]) == number)
                advice = " Free some space, and run it again." * (error.errno in (errno.ENOSPC, errno.EDQUOT))
                raise OSError(
                    error.errno,
                    f"No checkpoint can be written to {self._folder}: {error.strerror}. The last is intact.{advice}",
                ) from error
            self._journal.commit(model.replay_buffer, replay)
            fallback, self._files = self._files, {f"model-{number}.zip", *(part.name for part in self._journal.parts)}
            self._saved_at = model.num_timesteps, model.trainer.n_updates
            self._delete(lambda match: match[0] not in fallback | self._files)

    def _delete(self, unwanted: Callable[[re.Match[str]], bool]) -> None:
        # Models first, so that none is ever left without its replay.
        for path in sorted(self._folder.iterdir()):
            if (match := _OWN_FILE.fullmatch(path.name)) and unwanted(match):
                with suppress(OSError):
                    path.unlink()
