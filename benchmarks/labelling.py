"""What 100 actions in `fewlabel label` are worth.

A simulated user, who knows the true classes, labels a task's pool through the app's own session.
Each click or key is one action, and so is naming a class. The labels are scored by the app's linear
model on test images, beside 100 and 300 random labels under that same model.
"""

import argparse
import json
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from sklearn.metrics import recall_score
from suite import draw_task, list_classes

from fewlabel.config import DEFAULT_READING
from fewlabel.data.images import Entry
from fewlabel.labeling.app import build_models
from fewlabel.labeling.editor import Editor
from fewlabel.labeling.embedding import Embedded
from fewlabel.labeling.learner import Learner
from fewlabel.labeling.session import Session
from fewlabel.labeling.table import LabelTable
from fewlabel.models.projection import Projection
from fewlabel.progress import QUIET

ACTIONS = 100


def open_session(points, order, folder):
    """Open the app's session on images that are embedded already."""
    entries = [Entry(f"{row}.png", f"{row}.png") for row in range(len(points))]
    embedder = SimpleNamespace(embedded=Embedded(points, order), failures={}, describe=dict)
    editor = Editor(LabelTable(folder / "labels.csv", entries, DEFAULT_READING))
    return Session(entries, editor, embedder, order, None)


def simulate_user(session, truth):
    """Label the first screen, and then confirm screenfuls, giving each wrong image its class.

    After a screenful that is mostly wrong, the user labels 20 images one by one. Returns the images
    that have a label.
    """
    labeled, left = [], ACTIONS

    def label(tile):
        nonlocal left
        action = {"kind": "label", "name": truth[tile["image"]], "new": True, "images": [tile]}
        session.act(action | {"random": tile["random"]})
        labeled.append(tile["image"])
        left -= 1

    for tile in session.select({"view": "varied"})["images"]:
        label(tile)
    while left > 0:
        screen = session.select({"view": "class"})
        right = [tile for tile in screen["images"] if truth[tile["image"]] == screen["name"]]
        wrong = [tile for tile in screen["images"] if tile not in right]
        if len(right) > len(wrong) and 2 * len(wrong) + 1 <= left:
            session.act({"kind": "confirm", **screen, "images": right})
            labeled += [tile["image"] for tile in right]
            left -= 1 + len(wrong)  # Enter, and a click on each wrong one before its key
            for tile in wrong:
                label(tile)
        else:
            left -= 1  # to change the view, and below to change it back
            for _ in range(min(20, left)):
                label(session.select({"view": "single"})["images"][0])
            left -= 1
    return np.unique(labeled)


def score(points, truth, rows, test):
    """Compute the balanced accuracy on the `test` rows of the model of the labels in `rows`."""
    indices = np.unique(truth, return_inverse=True)[1]
    learner = Learner(
        Embedded(points, np.arange(len(points))), dict(zip(rows, indices[rows], strict=True))
    )
    return recall_score(indices[test], learner.guesses[test], average="macro", zero_division=0)


def compare(features, truth, pool, rounds):
    """Score each way of labelling the first `pool` rows on the others."""
    points = Projection.fit(features[:pool])(features).numpy()
    test, results = np.arange(pool, len(points)), []
    for seed in range(rounds):
        order = np.random.default_rng(seed).permutation(pool)
        with tempfile.TemporaryDirectory() as folder:
            chosen = simulate_user(open_session(points[:pool], order, Path(folder)), truth)
        scores = [100 * score(points, truth, r, test) for r in (chosen, order[:100], order[:300])]
        results.append([len(chosen), *scores])
    names = "labels", "100 actions", "100 random", "300 random"
    return dict(zip(names, np.mean(results, axis=0).round(1).tolist(), strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+", metavar="SET")
    parser.add_argument("--pool", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scored", action="store_true", help="never use this for tuning")
    arguments = parser.parse_args()
    for folder in arguments.sets:
        task = draw_task(folder, 0, None, arguments.scored)
        pool = task.pool[: arguments.pool]
        entries = [Entry(str(file), str(file)) for file in pool + task.test]
        model = build_models(entries[: len(pool)], DEFAULT_READING, QUIET)[-1]
        features = torch.tensor(model.embed(entries, torch.device("cpu"), QUIET).require_all())
        found = compare(features, list_classes(pool + task.test), len(pool), arguments.rounds)
        print(folder.name, json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
