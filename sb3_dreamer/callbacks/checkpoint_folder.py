"""A folder of numbered checkpoints, each of a model and its replay."""

import errno
import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from stable_baselines3.common.type_aliases import GymEnv

from sb3_dreamer.dreamer import Dreamer
from sb3_dreamer.io.files import Damaged, check_header, header, read_member, reading, writing
from sb3_dreamer.nn import ranks
from sb3_dreamer.replay.journal import Journal
from sb3_dreamer.training import persistence
from sb3_dreamer.utils.signals import HeldSignals
from sb3_dreamer.utils.user_warnings import warn

# The options for `Dreamer.load`, given a checkpoint's notes and its model's file.
_Options = Callable[[dict[str, Any], Path], dict[str, Any]]
_OWN_FILE = re.compile(r"(model|rows|states)-(\d+)\.zip|\.(model|rows|states)-.*\.tmp")


class CheckpointFolder:
    """`lock` comes before all else. Under `torchrun`, each rank has a folder, and all must load and save together."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.notes: dict[str, Any] = {}
        """Plain data, which is saved and loaded with each checkpoint."""
        self._lock: FileLock | None = None
        # The files of the checkpoint from which the run goes on, and the steps and updates at which it was taken.
        self._files: set[str] = set()
        self._saved_at: tuple[int, int] | None = None

    def lock(self) -> None:
        if self._lock is None:
            self._refuse_run_folder()
            self._folder = self.root / f"rank-{ranks.rank()}" if ranks.rank() else self.root
            self._folder.mkdir(parents=True, exist_ok=True)
            self._lock, self._journal = FileLock(self._folder / "lock", thread_local=False), Journal(self._folder)
        if not self._lock.is_locked:
            try:
                self._lock.acquire(blocking=False)
            except Timeout:
                raise BlockingIOError(f"Another run is using {self.root}. Give this one a folder of its own.") from None

    def _refuse_run_folder(self) -> None:
        """A folder of `sb3-dreamer train` has its checkpoints one level down, and would otherwise look empty."""
        if any(self.root.glob("model-*.zip")):
            return
        for pattern in ("run.json", "checkpoints/model-*.zip", "*/run.json"):
            if found := min(self.root.glob(pattern), default=None):
                inner = found.parent if found.suffix == ".zip" else found.parent / "checkpoints"
                raise ValueError(
                    f"{self.root} holds a run, whose checkpoints belong in {inner}. Give that folder to go on with "
                    "the run, or a new one to start afresh."
                )

    def unlock(self) -> None:
        if self._lock is not None:
            self._lock.release()

    def holds_another_run(self) -> bool:
        """Whether it has checkpoints, of which this object has neither loaded nor saved one."""
        return bool(self._numbers()) and not self._files

    def is_up_to_date(self, model: Dreamer) -> bool:
        return self._saved_at == (model.num_timesteps, model.trainer.n_updates)

    def _numbers(self) -> list[int]:
        found = (re.fullmatch(r"model-(\d+)\.zip", path.name) for path in self._folder.iterdir())
        return sorted(int(match[1]) for match in found if match)

    def load_latest(self, env: GymEnv | str | None, options: _Options) -> Dreamer | None:
        """The model of the latest whole checkpoint, or None if there is no checkpoint."""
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
                    warn(f"The run goes on from an earlier checkpoint. {skipped}")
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
        model = Dreamer.load(path, env, **options(saved["notes"], path))
        self._journal.read(model.replay_buffer, saved["replay"])
        self._files, self.notes = {path.name, *(part.name for part in self._journal.parts)}, saved["notes"]
        self._saved_at = model.num_timesteps, model.trainer.n_updates
        return model

    def save(self, model: Dreamer) -> None:
        number = -ranks.all_reduce_min(-max(self._numbers(), default=0)) + 1
        with HeldSignals():
            try:
                replay = self._journal.write(model.replay_buffer, number)
                saved = header("checkpoint") | {"replay": replay, "ranks": ranks.count(), "notes": self.notes}
                with writing(self._folder / f"model-{number}.zip", ".zip") as archive:
                    persistence.write(archive, model, exclude=set(), include=set())
                    archive.writestr("checkpoint", json.dumps(saved))
            except OSError as error:
                self._delete(lambda match: not match[2] or int(match[2]) == number)
                advice = " Free some space, and run it again." if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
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
