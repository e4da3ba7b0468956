"""`fit` and `pretrain`. Start reading at pipeline.py."""

from fewlabel.fit.pipeline import train
from fewlabel.fit.resumable import train_into

__all__ = ["train", "train_into"]
