"""The linear SVM with cross-validation on pyramid features: fewlabel's and scikit-learn's."""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from harness import machine
from sklearn.model_selection import GridSearchCV
from sklearn.svm import LinearSVC

from fewlabel.inference.model import compute_outputs
from fewlabel.models.network import Network
from fewlabel.papers.datasets import read_benchmark
from fewlabel.papers.exemplar.pyramid import Pyramid
from fewlabel.papers.exemplar.svm import LinearSVM
from fewlabel.progress import QUIET


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help="as `fewlabel reproduce` takes it")
    parser.add_argument("--labels", type=int, default=1000)
    parser.add_argument("--scored", type=int, default=4000, help="other training images")
    arguments = parser.parse_args()

    data, count = read_benchmark(arguments.data, 32, QUIET, None), arguments.labels
    rows = np.random.default_rng(0).permutation(len(data.train))[: count + arguments.scored]
    torch.manual_seed(0)
    pyramid = Pyramid(Network("64c5-64c5-128f", bands=data.preprocessing.bands, size=32))
    features = compute_outputs(
        pyramid, torch.from_numpy(data.train.pixels[rows]), data.preprocessing
    ).numpy()
    labels = data.train.labels[rows]

    def run(svm, examples):
        started = time.perf_counter()
        svm.fit(examples[:count], labels[:count])
        seconds = time.perf_counter() - started
        accuracy = np.mean(svm.predict(examples[count:]) == labels[count:])
        print(f"{type(svm).__name__}: {seconds:.2f} s, {accuracy:.2%}")
        return seconds

    print(f"{machine()}; {count:,} labels, {features.shape[1]:,} features")
    seconds = run(ours := LinearSVM(), features)
    search = GridSearchCV(LinearSVC(), {"C": ours.costs}, cv=ours.folds, n_jobs=-1)
    print(f"ratio: {run(search, ours.standardise(features)[:, :-1].numpy()) / seconds:.1f}")


if __name__ == "__main__":
    main()
