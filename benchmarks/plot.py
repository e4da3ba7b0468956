"""Draw accuracy against time, from a table of what accuracy.py printed, as an SVG beside it."""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib import pyplot as plt


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="with the columns data, minutes and accuracy")
    table = parser.parse_args().table
    runs = pd.read_csv(table)
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "fewlabel"})
    figure, axes = plt.subplots(figsize=(6, 3.4), layout="constrained")
    for data, rows in runs.groupby("data", sort=False):
        axes.plot(rows.minutes, rows.accuracy, marker="o", label=data)
        for point in zip(rows.minutes, rows.accuracy, strict=True):
            axes.annotate(point[1], point, (0, 6), textcoords="offset points", ha="center")
    axes.set(xlabel="minutes for the whole command", ylabel="test accuracy, %", xscale="log")
    axes.set_xticks(minutes := runs.minutes.unique(), [f"{each:g}" for each in minutes])
    axes.minorticks_off()
    axes.margins(0.08, 0.12)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="center left")
    figure.savefig(table.with_suffix(".svg"), metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
