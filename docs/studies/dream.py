"""Films an agent that was trained from pixels, beside what its world model foresees from its actions alone."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from docs.studies.records import DOCS
from sb3_dreamer import Dreamer, make_env
from sb3_dreamer.experiments.folder import RunFolder

STEPS, WATCHED, BLIND, SIDE, BAR = 140, 5, 15, 192, 24


def main(run: RunFolder) -> None:
    model, env = Dreamer.load(run.model, device="cpu"), make_env(run.read()["env"], pixels=True)
    seen, taken, state = [env.reset(seed=0)[0]], [], None
    for _ in range(STEPS + WATCHED):
        action, state = model.predict(seen[-1], state, deterministic=True)
        seen.append(env.step(action)[0])
        taken.append(action)
    starts = range(WATCHED, STEPS, BLIND)
    dreamed = np.concatenate([model.imagine(seen[:t], taken[: t - 1 + BLIND]).observation for t in starts])
    frames, font = [], ImageFont.load_default(14)
    for t, pair in enumerate(zip(seen[WATCHED:], dreamed, strict=False)):
        frame = Image.new("RGB", (2 * SIDE + 4, SIDE + BAR), "white")
        for i, label in enumerate(("what happens", f"its dream, {t % BLIND + 1} ahead")):
            frame.paste(Image.fromarray(pair[i]).resize((SIDE, SIDE), Image.Resampling.NEAREST), (i * (SIDE + 4), BAR))
            ImageDraw.Draw(frame).text((i * (SIDE + 4) + 4, 4), label, "black", font)
        frames.append(frame)
    # One palette for all, so that the file holds only what changes.
    palette = frames[0].quantize(32, Image.Quantize.MAXCOVERAGE)
    frames = [frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames]
    frames[0].save(DOCS / "pictures" / "dream.gif", save_all=True, append_images=frames[1:], duration=50, loop=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the folder of a run from pixels")
    main(RunFolder(parser.parse_args().run))
