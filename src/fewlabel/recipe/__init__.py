"""What `fit` and `pretrain` decide to do for given data."""

from fewlabel.recipe.training import fit, pretrain

__all__ = ["fit", "pretrain"]
