"""A run's training environments, whose processes neither end before the run does nor outlive it."""

import functools
import multiprocessing.connection
import signal
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

import gymnasium as gym
import psutil
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv

from sb3_dreamer.callbacks.checkpoints import LOST_WORKER
from sb3_dreamer.envs import make_env
from sb3_dreamer.experiments.config import Config
from sb3_dreamer.experiments.playing import filmable

_SECONDS_TO_CLOSE = 5


class _Worker(gym.Wrapper):
    def outlast_stop_signals(self) -> None:
        """A terminal or a scheduler signals every process of a job, and the run needs this one to finish its step."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: None)  # SIG_IGN would pass on to the simulators that it starts.


class _RequiringInfo(gym.Wrapper):
    """A `Monitor` would raise a bare `KeyError`."""

    def __init__(self, env: gym.Env, keys: Sequence[str]) -> None:
        super().__init__(env)
        self._keys = keys

    def step(self, action: Any) -> Any:
        *_, terminated, truncated, info = result = self.env.step(action)
        if (terminated or truncated) and (missing := [key for key in self._keys if key not in info]):
            raise ValueError(f"monitor_kwargs names {missing}, but an episode's last info has only {list(info)}.")
        return result


def _copy(env_id: str, options: dict[str, Any], info_keys: Sequence[str], subprocess: bool) -> gym.Env:
    env = filmable(env_id, options)
    env = _RequiringInfo(env, info_keys) if info_keys else env
    return _Worker(env) if subprocess else env


def _worker_died(detail: str) -> ChildProcessError:
    return ChildProcessError(f"The process of an environment has died{detail}. Its own error, if any, is above.")


@contextmanager
def training_env(config: Config) -> Iterator[VecEnv]:
    subprocess = config["env_kwargs"].get("subprocess", False)
    monitor = config["monitor_kwargs"]
    make = functools.partial(_copy, config.env_id, config.env_options(), monitor.get("info_keywords", ()), subprocess)
    try:
        with config.making_env():
            env = make_env(make, n_envs=config["n_envs"], subprocess=subprocess, monitor_kwargs=monitor)
    except LOST_WORKER as error:
        if not subprocess:
            raise
        raise _worker_died(" while it started") from error
    with _supervised(env.unwrapped) if isinstance(env.unwrapped, SubprocVecEnv) else closing(env):
        yield env


@contextmanager
def _supervised(env: SubprocVecEnv) -> Iterator[None]:
    """In place of `env.close`, which fails on a dead worker and waits for ever on one that hangs."""
    workers: list[psutil.Process] = []
    try:
        with suppress(psutil.NoSuchProcess):
            workers.extend(psutil.Process(process.pid) for process in env.processes)
        env.env_method("outlast_stop_signals")
        yield
    except LOST_WORKER as error:
        ended = multiprocessing.connection.wait([process.sentinel for process in env.processes], timeout=1)
        if not ended:
            raise
        number = next(i for i, process in enumerate(env.processes) if process.sentinel in ended)
        raise _worker_died(f": number {number}, with exit code {env.processes[number].exitcode}") from error
    finally:
        for remote in env.remotes:
            with suppress(OSError):
                remote.send(("close", None))
        try:
            psutil.wait_procs(workers, _SECONDS_TO_CLOSE)
        finally:
            for worker in workers:
                with suppress(psutil.NoSuchProcess):
                    worker.kill()
            for remote in env.remotes:
                remote.close()
