"""What the callbacks that draw pictures share."""

import io
import os
import re
from abc import abstractmethod
from pathlib import Path
from typing import Any

from PIL import Image
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import TensorBoardOutputFormat
from tensorboard.compat.proto.summary_pb2 import Summary

from sb3_dreamer.config.validation import PositiveInt, checked
from sb3_dreamer.dreamer import Dreamer
from sb3_dreamer.io.files import replacing
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.queries.pictures import Picture
from sb3_dreamer.replay import Windows
from sb3_dreamer.training.logs import crossed_multiple
from sb3_dreamer.training.vec_normalize import normalize
from sb3_dreamer.world.specs import Batch


class PeriodicReport(BaseCallback):
    model: Dreamer

    def __init__(self, every: float, folder: str | os.PathLike | None) -> None:
        super().__init__()
        self.every, self.folder = checked(every, PositiveInt, "every"), None if folder is None else Path(folder)

    def _init_callback(self) -> None:
        if not isinstance(self.model, Dreamer):
            raise TypeError(
                f"{type(self).__name__} reports on a Dreamer's world model, but got a {type(self.model).__name__}."
            )
        if self.folder is not None:
            self.folder.mkdir(parents=True, exist_ok=True)

    def _on_step(self) -> bool:
        if crossed_multiple(self.model, self.every):
            self.report()
        return True

    @abstractmethod
    def report(self) -> None:
        """Reports now."""

    def _draws(self) -> Runtime:
        """Draws of its own, so that training and evaluation go on as they would without the report."""
        draws = Runtime(self.model.device)
        draws.generator.manual_seed(self.model.num_timesteps)
        return draws

    def _batch(self, windows: Windows) -> Batch:
        normalizer = self.model.replay_normalizer
        return self.model.learner.batch(normalize(windows, normalizer))

    def _publish(self, source: str, name: str, picture: Picture) -> None:
        steps = self.model.num_timesteps
        if self.folder is not None:
            stem = re.sub(r"[^\w-]", "_", f"{source}_{name}_{steps}")
            with replacing(self.folder / f"{stem}{picture.suffix}") as file:
                file.write(picture.data)
        for output in self.logger.output_formats:
            if isinstance(output, TensorBoardOutputFormat):
                # As an encoded image, which shows a GIF without the video library that SB3's own way needs.
                width, height = Image.open(io.BytesIO(picture.data)).size
                image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=picture.data)
                summary = Summary(value=[Summary.Value(tag=f"{source}/{name}", image=image)])
                writer: Any = output.writer.file_writer
                writer.add_summary(summary, steps)
