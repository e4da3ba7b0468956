"""PyTorch parts for your own training loop."""

from fewlabel.methods.disturb_label import DisturbLabelLoss
from fewlabel.nets.network import Network

__all__ = ["DisturbLabelLoss", "Network"]
