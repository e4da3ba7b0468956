"""Whether the estimate, the confidence, the column `unfamiliar` and `count` can be trusted.

It fits a default model for each of suite.py's tasks, and checks it on the scored images. The draw
`skewed` is draw 0 with every other class 20 times as rare in the pool, and the last of three or
more classes left out of training. Results are appended to a file, so that a stopped run goes on.
"""

import argparse
import json
import random
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image
from suite import draw_task, list_classes

import fewlabel
from fewlabel.inference import prevalence
from fewlabel.inference.estimate import compute_wilson_interval

IMAGES, CHECKED, RESAMPLES = 2000, 200, 200
OTHERS_A_SET = 15


def skew(task):
    """Make the task `skewed`, and return the test images of the class that is left out."""
    counts, rng = Counter(list_classes(task.pool)), random.Random(0)
    known = sorted(counts)[: -1 if len(counts) > 2 else None]
    fewest = min(counts[name] for name in known[1::2])
    chances = {name: fewest / counts[name] / (1 if at % 2 else 20) for at, name in enumerate(known)}
    task.pool = [file for file in task.pool if rng.random() < chances.get(file.parent.name, 0)]
    task.labeled = [file for file in task.labeled if file.parent.name in known]
    left_out = [file for file in task.test if file.parent.name not in known]
    task.test = [file for file in task.test if file.parent.name in known]
    return left_out


def measure_calibration_error(confidence, right, weights):
    """The expected calibration error, over ten bins."""
    bins = np.minimum((10 * confidence).astype(int), 9)
    return np.abs(np.bincount(bins, weights * (confidence - right))).sum() / weights.sum()


def make_blank_frames(file):
    """Black, white, grey and the image's mean colour, each clean and with a sensor's noise."""
    image, rng = np.asarray(Image.open(file).convert("RGB")), np.random.default_rng(0)
    frames = [np.zeros(image.shape) + level for level in (0, 128, 255, image.mean(axis=(0, 1)))]
    frames += [frame + rng.normal(0, 2, image.shape) for frame in frames]
    return [frame.round().clip(0, 255).astype(np.uint8) for frame in frames]


def resample_counts(probabilities, truth, confusion, share):
    """Count in populations that are drawn from the test images, with each class at this share."""
    rng, classes, results = np.random.default_rng(0), probabilities.shape[1], []
    for index in np.arange(RESAMPLES) % classes:
        chances = np.where(truth == index, share, (1 - share) / (classes - 1))
        chances /= np.bincount(truth)[truth]
        rows = rng.choice(len(truth), IMAGES, p=chances / chances.sum())
        rest, checked = probabilities[rows[CHECKED:]], probabilities[rows[:CHECKED]]
        found = prevalence.combine_with_checked(rest, checked, truth[rows[:CHECKED]], rng)
        low, high = compute_wilson_interval(np.mean(truth[rows[:CHECKED]] == index), CHECKED)
        alone = prevalence.correct_for_errors(probabilities[rows], confusion, rng)
        actual = np.mean(truth[rows] == index)
        results.append(
            {
                "checked covers": found.low[index] <= share <= found.high[index],
                "checked width": (found.high[index] - found.low[index]) / (high - low),
                "unchecked covers": alone.low[index] <= share <= alone.high[index],
                "unchecked error": abs(alone.share[index] - actual),
                "plain error": abs(np.mean(probabilities[rows].argmax(axis=1) == index) - actual),
            }
        )
    return {f"{key} {share:.0%}": np.mean([each[key] for each in results]) for key in results[0]}


def check_model(model, task, strangers):
    rows, classes = model.predict_rows(task.test), model.classes_.tolist()
    truth = np.array([classes.index(name) for name in list_classes(task.test)])
    right = np.array([classes.index(row.label) for row in rows]) == truth
    confidence, equal = np.array([row.confidence for row in rows]), 1 / np.bincount(truth)[truth]
    pool = Counter(list_classes(task.pool))
    as_in_pool = equal * np.array([pool[name] for name in classes])[truth]
    estimate, score = model.estimate_, np.average(right, weights=equal)
    results = {
        "score": score,
        "estimate": estimate.accuracy,
        "distance": abs(estimate.accuracy - score),
        "missed by": max(estimate.low - score, score - estimate.high, 0),
        "calibration, equal": measure_calibration_error(confidence, right, equal),
        "calibration, as in the pool": measure_calibration_error(confidence, right, as_in_pool),
        "false alarms": np.mean([row.unfamiliar for row in rows]),
    }
    for name, images in strangers.items():
        if images:
            results[name] = np.mean([row.unfamiliar for row in model.predict_rows(images)])
    balanced = prevalence.apply_shares(np.array([r.probabilities for r in rows]), 1 / model.shares_)
    for share in 0.03, 0.3:
        results |= resample_counts(balanced, truth, model.model_.confusion, share)
    return results


def print_table(results):
    """Print a row for each measure, in %, and a column for each task."""
    names = dict.fromkeys(name for result in results for name in result["measures"])
    print("| |", " | ".join(f"{r['set']} {r['draw']}" for r in results), "| mean |")
    for name in names:
        values = [100 * result["measures"].get(name, np.nan) for result in results]
        print(f"| {name} |", " | ".join(f"{x:.1f}" for x in [*values, np.nanmean(values)]), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=lambda text: Path(text).absolute(), nargs="+", metavar="SET")
    parser.add_argument("--only", nargs="+", help="the names of the sets to fit; by default, all")
    parser.add_argument("--draws", nargs="+", default=["0", "1", "2", "skewed"])
    parser.add_argument("--results", type=Path, required=True, metavar="FILE.jsonl")
    parser.add_argument("--models", type=Path, required=True, help="keeps them, in DRAW/SET")
    arguments = parser.parse_args()
    arguments.results.touch()
    results = [*map(json.loads, arguments.results.read_text().splitlines())]
    for draw in arguments.draws:
        for folder in arguments.sets:
            key, saved = {"set": folder.name, "draw": draw}, arguments.models / draw / folder.name
            is_done = any(key.items() <= result.items() for result in results)
            if is_done or folder.name not in (arguments.only or [folder.name]):
                continue
            task = draw_task(folder, 0 if draw == "skewed" else int(draw), None, scored=True)
            others = (
                draw_task(other, 0, None, True) for other in arguments.sets if other != folder
            )
            strangers = {
                "left-out class": skew(task) if draw == "skewed" else [],
                "other sets": [file for other in others for file in other.pool[:OTHERS_A_SET]],
                "blank frames": make_blank_frames(task.test[0]),
            }
            if not saved.exists():
                labels = list_classes(task.labeled)
                fewlabel.Classifier().fit(task.labeled, labels, task.pool).save(saved)
            results.append(key | {"measures": check_model(fewlabel.load(saved), task, strangers)})
            with arguments.results.open("a") as file:
                print(json.dumps(results[-1], default=float), file=file)
    for is_skewed in False, True:
        print_table([r for r in results if (r["draw"] == "skewed") == is_skewed])


if __name__ == "__main__":
    main()
