"""Moving backgrounds, which have no bearing on a task."""

import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from sb3_dreamer.envs.wrappers import Size

_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".png", ".webp"}
_BLOBS = 6


class Blobs:
    """Soft discs of random colours that bounce about. Each episode has new ones."""

    def __init__(self, size: Size) -> None:
        self.pixels = np.stack(np.meshgrid(*(np.linspace(0, 1, side) for side in size), indexing="ij"), -1)

    def reset(self, generator: np.random.Generator) -> None:
        self.colours, self.radii = generator.uniform(0, 255, (_BLOBS + 1, 3)), generator.uniform(0.1, 0.25, _BLOBS)
        self.places, self.speeds = generator.uniform(0, 2, (_BLOBS, 2)), generator.normal(0, 0.03, (_BLOBS, 2))

    def advance(self) -> np.ndarray:
        self.places += self.speeds
        frame = np.broadcast_to(self.colours[-1], (*self.pixels.shape[:2], 3))
        for centre, radius, colour in zip(abs(self.places % 2 - 1), self.radii, self.colours, strict=False):
            cover = np.clip(4 * (1 - np.linalg.norm(self.pixels - centre, axis=-1, keepdims=True) / radius), 0, 1)
            frame = frame + cover * (colour - frame)
        return frame.astype(np.uint8)


class Frames:
    """The images in and under a folder, in the order of their paths. Each episode starts at a random one."""

    def __init__(self, folder: str | os.PathLike, size: Size) -> None:
        if not Path(folder).is_dir():
            raise ValueError(f"distractors must be 'generated' or a folder of images, but {str(folder)!r} is neither.")
        paths = sorted(path for path in Path(folder).rglob("*") if path.suffix.lower() in _SUFFIXES and path.is_file())
        if not paths:
            raise ValueError(f"The folder {str(folder)!r} holds no image ({', '.join(sorted(_SUFFIXES))}).")
        # All at once, so that a bad file shows now and not hours into a run.
        self.frames = [_read(path, size) for path in paths]

    def reset(self, generator: np.random.Generator) -> None:
        self.position = int(generator.integers(len(self.frames)))

    def advance(self) -> np.ndarray:
        self.position = (self.position + 1) % len(self.frames)
        return self.frames[self.position]


def _read(path: Path, size: Size) -> np.ndarray:
    try:
        with Image.open(path) as image:
            return np.array(ImageOps.fit(image.convert("RGB"), size[::-1]))
    except (OSError, Image.DecompressionBombError) as error:
        raise ValueError(f"The distractor {str(path)!r} cannot be read as an image: {error}") from error


def background_for(distractors: str | os.PathLike, size: Size) -> Blobs | Frames:
    if not isinstance(distractors, str | os.PathLike):
        raise TypeError(f"distractors must be 'generated' or a folder of images, but is {distractors!r}.")
    return Blobs(size) if distractors == "generated" else Frames(distractors, size)
