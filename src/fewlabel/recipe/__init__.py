"""What `fit` and `pretrain` decide to do for given data."""

from fewlabel.recipe.training import fit, pretrain, train_into

__all__ = ["fit", "pretrain", "train_into"]
