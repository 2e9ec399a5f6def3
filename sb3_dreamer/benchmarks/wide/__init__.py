"""The wide suite's own environments, one module for each kind. Importing this package registers them."""

from typing import Any

import gymnasium as gym


def _register(name: str, entry: str, **options: Any) -> None:
    gym.register(f"sb3_dreamer/{name}-v0", f"{__name__}.{entry}", kwargs=options)


def _register_drawn(name: str, entry: str, **options: Any) -> None:
    _register(name, entry, instance=0, **options)


_register("Battery", "storage:Battery")
_register("CalmBattery", "storage:Battery", spike_chance=0)
_register("Reactor", "storage:Reactor")
for _name in ("Shop", "Queues", "Dam"):
    _register_drawn(_name, f"storage:{_name}")
for _name in ("Insurance", "Speeding", "Lottery", "Newsvendor", "Offset", "Outlier"):
    _register_drawn(_name, f"chance:{_name}")
_register_drawn("Recall", "memory:Recall", delay=50)
_register_drawn("RecallContinuous", "memory:Recall", delay=20, continuous=True)
_register_drawn("Regime", "memory:Regime")
_register_drawn("DeadTime", "memory:DeadTime")
gym.register("sb3_dreamer/CartPolePositions-v0", f"{__name__}.memory:cartpole_positions", max_episode_steps=200)
_register_drawn("RoomsKey", "grids:Rooms", key=True)
_register_drawn("RoomsDecoy", "grids:Rooms", decoy=True)
_register_drawn("RoomsContinuous", "grids:Rooms", continuous=True)
_register_drawn("Catch", "pixels:Catch")
_register_drawn("Bounce", "pixels:Catch", side=48, continuous=True, sideways=True)
_register_drawn("Reach", "pixels:Reach")
_register_drawn("ReachDistracted", "pixels:Reach", side=48, continuous=False, distractor=True)
