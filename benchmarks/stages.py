"""What each stage of `fit` adds, and which alpha is best, on a part of DATA/train that is kept out.

Every classifier gets the same labels and the same number of steps.
"""

import argparse
import tempfile
from pathlib import Path

from accuracy import drawn

import fewlabel
from fewlabel.config import Options
from fewlabel.engine.hardware import keep_freed_memory
from fewlabel.fit.plan import LEAST_PRETRAINING_COLOUR

ALPHAS = (0, Options.alpha, 0.2)


def named(entries):
    return [entry.name for entry in entries], [entry.label for entry in entries]


def rows(arguments, features):
    labeled, unlabeled, scored = map(
        named, drawn(arguments.data, [arguments.labels], arguments.seed)
    )
    common = {"seed": arguments.seed, "verbose": False}

    def fitted(others=None, **options):
        model = fewlabel.Classifier(steps=arguments.steps, **common, **options)
        return model.fit(*labeled, unlabeled=others)

    alone = fitted(alpha=0)
    yield "labels alone", alone.score(*scored)
    views = {name: alone.model_.settings[name] for name in ("flips", "turns", "crop", "colour")}
    views["colour"] = max(views["colour"], LEAST_PRETRAINING_COLOUR)
    embedder = fewlabel.Embedder(steps=arguments.pretraining, **common, **views)
    embedder.fit(unlabeled[0]).save(features)
    yield "with pretraining", fitted(init=features, alpha=0).score(*scored)
    yield "and DisturbLabel", fitted(init=features).score(*scored)
    for alpha in ALPHAS:
        model = fitted(unlabeled[0][: arguments.pool], init=features, alpha=alpha)
        yield f"and self-training, alpha {alpha}", model.score(*scored)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).absolute(), metavar="DATA")
    parser.add_argument("--labels", type=int, default=25, help="for each class")
    parser.add_argument("--pretraining", type=int, default=1000, help="its steps")
    parser.add_argument("--steps", type=int, default=600, help="of each classifier")
    parser.add_argument("--pool", type=int, default=3000, help="the images to self-train on")
    parser.add_argument("--seed", type=int, default=0)
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as scratch:
        for name, accuracy in rows(parser.parse_args(), Path(scratch, "features")):
            print(f"{name}: {accuracy:.1%}", flush=True)


if __name__ == "__main__":
    main()
