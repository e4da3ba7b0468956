"""Pretrain your own module on unlabeled images, with fewlabel's views and objective."""

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale
from torch import nn

from fewlabel.nn import Transformations, pretraining_objective

torch.manual_seed(0)
digits = load_digits()
images = (15 * digits.images).astype(np.uint8)

backbone = nn.Sequential(
    nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 6 * 6, 64)
)
augmentations = Transformations(shift=0.1, scale=(0.9, 1.1), rotation=15, brightness=(0.7, 1.4))
objective = pretraining_objective(backbone, 64, images[:1000], augmentations, size=8)
optimiser, rng = torch.optim.Adam(objective.parameters(), lr=0.003), np.random.default_rng(0)
for _ in range(100):
    optimiser.zero_grad()
    objective(rng).backward()
    optimiser.step()

with torch.no_grad():
    features = scale(backbone.eval()(torch.tensor(images)[:, None] / 255).double())
probe = LogisticRegression().fit(features[:100], digits.target[:100])
print(f"Accuracy: {probe.score(features[1000:], digits.target[1000:]):.2f}")
