"""One caller of an environment at a time. In real time one thread steps it, and another calls its `compute_reward`."""

import threading
import weakref

from stable_baselines3.common.vec_env import VecEnv

# Kept apart from the environments, which must stay fit for pickling. A lock lasts as long as someone refers to it.
_LOCKS: "weakref.WeakValueDictionary[int, threading.RLock]" = weakref.WeakValueDictionary()
_REGISTRY_LOCK = threading.Lock()


def env_lock(env: VecEnv) -> "threading.RLock":
    with _REGISTRY_LOCK:
        return _LOCKS.setdefault(id(env), threading.RLock())
