"""Change 5% of 1,000 labels from DATA/train, and count those among the report's suspects.

Other options, such as --init FEATURES, go to `fewlabel fit`.
"""

import argparse
import html
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from fewlabel.data.sources import find_labeled
from fewlabel.data.tables import write_table
from fewlabel.progress import QUIET

LABELS, CHANGED = 1000, 50


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=lambda text: Path(text).absolute(), metavar="DATA")
    parser.add_argument("--seed", type=int, default=0)
    arguments, fit_options = parser.parse_known_args()

    rng = random.Random(arguments.seed)
    entries = rng.sample(find_labeled(arguments.data / "train", None, "train", QUIET), LABELS)
    labels = {entry.name: entry.label for entry in entries}
    classes = sorted(set(labels.values()))
    changed = {
        entry.name: rng.choice([label for label in classes if label != entry.label])
        for entry in rng.sample(entries, CHANGED)
    }
    with tempfile.TemporaryDirectory() as scratch:
        write_table(Path(scratch, "labels.csv"), ("path", "label"), (labels | changed).items())
        fit = ["fit", f"{scratch}/labels.csv", "--out", f"{scratch}/model", *fit_options]
        subprocess.run([sys.executable, "-m", "fewlabel", *fit], check=True)
        page = Path(scratch, "model.report.html").read_text(encoding="utf-8")
    suspects = {html.unescape(path) for path in re.findall('<figure title="(.*?)"', page)}
    print(f"{len(suspects & set(changed))} of the {CHANGED} are among {len(suspects)} suspects")


if __name__ == "__main__":
    main()
