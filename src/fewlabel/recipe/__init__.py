"""What `fit` and `pretrain` decide to do for given data."""

from fewlabel.recipe.training import train, train_into

__all__ = ["train", "train_into"]
