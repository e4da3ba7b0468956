"""The demo: `fit` on a sample of Fashion-MNIST. LICENSE, beside this file, credits its makers."""

from dataclasses import replace
from importlib import resources

import numpy as np

from fewlabel.config import Options
from fewlabel.data.sources import find_labeled, find_training_data
from fewlabel.engine.hardware import Hardware
from fewlabel.fit import train
from fewlabel.inference.evaluation import Evaluation, evaluate
from fewlabel.progress import Reporter

_LABELS_A_CLASS = 25


def run_demo(options: Options, reporter: Reporter, started: float) -> Evaluation:
    """Train on the sample, with nothing downloaded, and score the model on its test images."""
    with (resources.files(__name__) / "fashion_mnist.npz").open("rb") as file:
        sample = dict(np.load(file))
    labels = np.full(len(sample["train_images"]), None)
    for index, name in enumerate(sample["classes"]):
        labels[np.flatnonzero(sample["train_labels"] == index)[:_LABELS_A_CLASS]] = name
    reporter.say(f"Fashion-MNIST (Zalando Research), with {_LABELS_A_CLASS} labels a class.")

    training = find_training_data(sample["train_images"], labels, None, reporter)
    model = train(training, replace(options, init="none"), reporter, started, labeled=True).model
    names = sample["classes"][sample["test_labels"]]
    test = find_labeled(sample["test_images"], names, "test", reporter)
    return evaluate(model, test, Hardware.choose(options.device).device, reporter)[0]
