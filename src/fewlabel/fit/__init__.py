"""What `fit` and `pretrain` decide to do for given data."""

from fewlabel.fit.pipeline import train
from fewlabel.fit.resumable import train_into

__all__ = ["train", "train_into"]
