"""Retrain the priors of ``image_prior``, and write their weights into the package."""
# ruff: noqa: ANN001, ANN003, ANN201

import argparse
from pathlib import Path

import numpy as np
import simulated
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from tqdm import tqdm

from gibbsprior.fitting.experts.banks import deepened
from gibbsprior.fitting.experts.parameters import Layout
from gibbsprior.fitting.experts.recovery import Learner, Stage, contrast
from gibbsprior.fitting.experts.shipped import WEIGHTS

TILE = 96
# Reduced photographs are sharper, and have less of the camera's noise.
REDUCTIONS = (1.5, 2, 3)
CROPS = {1: (256,), 2: (32, 32), 3: (10, 10, 10)}
DEPTHS = {"piecewise": 1.1, "piecewise_2": 1.5, "spots": 1.3}
SIMULATED = {1: 400, 2: 250, 3: 50}


def photograph_stages(steps):
    return [
        Stage(300, 0.08, (0.75, 3), 0, 6, dither=0.08, strictness=3),
        Stage(300, 0.04, (0.75, 3), 1 / 3, 10, strictness=3),
        Stage(steps, 0.04, (0.75, 3.5), 1 / 3, 16, strictness=3),
    ]


def simulated_stages(steps, **options):
    return [
        Stage(200, 0.1, (0.5, 3), 0, 8, dither=0.08),
        Stage(steps, 0.05, (0.5, 4), 1 / 3, 16, dither=0.04, softness=2e-3, **options),
    ]


# A scanner's model is never exact at edges, and heavier tails would fit its errors.
LIGHT = (1.2, 1.6, 2.5, 0, 0)
# For grey photographs such a stage lets the inferred contrast slide upwards.
SLOW_COLOUR = Stage(300, 0.015, (0.75, 3.5), 1 / 3, 80, pace=0.5, strictness=3)
SLOW = Stage(400, 0.025, (0.3, 3), 1 / 3, 64, pace=0.5, dither=0.04, softness=2e-3, tails=LIGHT)
RECIPES = {
    "photograph_2": (Layout(1, 8, (7, 7), 4), photograph_stages(2200)),
    "colour_2": (Layout(3, 3, (5, 5), 4), [*photograph_stages(800), SLOW_COLOUR]),
    "piecewise_1": (Layout(1, 3, (7,), 2), simulated_stages(550)),
    "piecewise_2": (Layout(1, 4, (5, 5), 4), [*simulated_stages(550, tails=LIGHT), SLOW]),
    "piecewise_3": (Layout(1, 4, (3, 3, 3), 3), simulated_stages(350, tails=LIGHT)),
    "spots_1": (Layout(1, 3, (7,), 2, brightness=True), simulated_stages(550)),
    "spots_2": (Layout(1, 4, (3, 3), 4, brightness=True), simulated_stages(550)),
    "spots_3": (Layout(1, 4, (3, 3, 3), 3, brightness=True), simulated_stages(350)),
}


def photographs(folder, mode):
    """Tiles (count, channels, side, side), and shares that pass over the nearly blank ones."""
    tiles = []
    for path in sorted(folder.glob("*.png")):
        image = Image.open(path).convert(mode)
        for factor in REDUCTIONS:
            size = round(image.width / factor), round(image.height / factor)
            planes = np.stack([plane.convert("F").resize(size) for plane in image.split()]) / 255
            grid = sliding_window_view(planes, (len(planes), TILE, TILE))[0, ::TILE, ::TILE]
            tiles.extend(grid.reshape(-1, *grid.shape[2:]))
    if not tiles:
        raise SystemExit(f"{folder} holds no PNG photographs.")
    tiles = np.stack(tiles)
    tiles = tiles[contrast(tiles) > 0]
    return tiles, np.minimum(contrast(tiles), 0.04) ** 2


def learner_of(name, folder):
    kind, rank = name[:-2], int(name[-1])
    if kind in ("photograph", "colour"):
        examples, shares = photographs(folder, "RGB" if kind == "colour" else "L")
    else:
        rng, draw = np.random.default_rng(rank), getattr(simulated, kind)
        examples = np.stack([draw(rank, rng)[None] for _ in range(SIMULATED[rank])])
        shares = np.ones(len(examples))
    return Learner(examples, shares, RECIPES[name][0], CROPS[rank], seed=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path, help="a folder of colour PNG files")
    parser.add_argument("--only", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--out", type=Path, default=WEIGHTS, help="the folder to write")
    arguments = parser.parse_args()
    for name in arguments.only:
        learner, stages = learner_of(name, arguments.photographs), RECIPES[name][1]
        with tqdm(total=sum(stage.steps for stage in stages), desc=name) as bar:
            learner.train(stages, bar.update)
        depth = DEPTHS.get(name, DEPTHS.get(name[:-2]))
        field = deepened(learner.field, depth) if depth else learner.field
        np.savez(arguments.out / f"{name}.npz", **field._asdict())


if __name__ == "__main__":
    main()
