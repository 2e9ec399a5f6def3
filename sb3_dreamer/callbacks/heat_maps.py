"""Where an agent has been in a grid world, and where its explorer wants to go."""

import os
from collections import Counter, defaultdict, deque
from collections.abc import Mapping

import numpy as np
import torch

from sb3_dreamer.callbacks.periodic import PeriodicReport
from sb3_dreamer.exploration import Intrinsic
from sb3_dreamer.nn.runtime import default_modes
from sb3_dreamer.queries.pictures import Cell, heat_maps

_ARRIVALS = 8


class HeatMapCallback(PeriodicReport):
    """Draws the visits of each cell, and the intrinsic reward that the explorer now gives for arriving there.

    The picture goes to TensorBoard, if the model logs there, and to `folder`. The last step of an episode is not
    counted, because the environment has been reset by then.

    :param every: The timesteps between two pictures.
    :param folder: Where to write them as files.
    :param position: The environment's attribute that holds the agent's column and row. The default is MiniGrid's.
    """

    def __init__(
        self, every: float = 10_000, folder: str | os.PathLike | None = None, *, position: str = "agent_pos"
    ) -> None:
        super().__init__(every, folder)
        self.position = position
        self.visits: Counter[Cell] = Counter()
        """The visits so far, by (column, row)."""
        self._arrivals: dict[Cell, deque[int]] = defaultdict(lambda: deque(maxlen=_ARRIVALS))
        self._epoch: object = None

    def _init_callback(self) -> None:
        super()._init_callback()
        if self.model.settings.schedule_kwargs.real_time_hz is not None:
            raise ValueError("HeatMapCallback reads each step's position, but with real_time_hz the agent moves on.")
        if not self.training_env.has_attr(self.position):
            raise ValueError(
                f"The environment has no attribute {self.position!r}. Pass position= the name of the one that holds "
                "the agent's column and row."
            )

    def _on_step(self) -> bool:
        buffer = self.model.replay_buffer
        if buffer.epoch is not self._epoch:
            self._epoch = buffer.epoch
            self._arrivals.clear()
        places = self.training_env.get_attr(self.position)
        for place, row, done in zip(places, buffer.newest_rows, self.locals["dones"], strict=True):
            if np.shape(place) != (2,):
                raise ValueError(f"The environment's {self.position!r} must be a column and a row, but is {place!r}.")
            if not done:
                cell = int(np.floor(place[0])), int(np.floor(place[1]))
                self.visits[cell] += 1
                self._arrivals[cell].append(row)
        return super()._on_step()

    @default_modes()
    @torch.no_grad()
    def rewards(self) -> dict[Cell, float]:
        """By (column, row): the mean intrinsic reward of the latest steps into that cell, under the present model."""
        agent, buffer, draws = self.model.policy.agent, self.model.replay_buffer, self._draws()
        if not isinstance(agent.exploration, Intrinsic) or buffer.epoch is not self._epoch:
            return {}
        rewards = {}
        for cell, rows in self._arrivals.items():
            if (windows := buffer.ending_at(np.array(rows), 2)) is not None:
                batch = self._batch(windows)
                feature = agent.world.observe(batch, draws, training=False).feature
                rewards[cell] = agent.intrinsic_reward(feature, batch.previous_action[1:], draws).mean().item()
        return rewards

    def report(self) -> None:
        """Draws the maps now."""
        self.logger.record("rollout/cells_visited", len(self.visits))
        maps: dict[str, Mapping[Cell, float]] = {"visits": self.visits, "intrinsic reward": self.rewards()}
        if self.visits:
            self._publish("explore", "heat_maps", heat_maps({name: x for name, x in maps.items() if x}, ["visits"]))
