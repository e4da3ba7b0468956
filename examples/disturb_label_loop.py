"""DisturbLabel in your own training loop, on scikit-learn's digits with 10 labels a class."""

import torch
from sklearn.datasets import load_digits
from torch import nn

import fewlabel

torch.manual_seed(0)
pixels, digits = load_digits(return_X_y=True)
images, labels = torch.tensor(pixels).float() / 16, torch.tensor(digits)

network = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
optimiser = torch.optim.Adam(network.parameters(), lr=0.003)
criterion = fewlabel.nn.DisturbLabelLoss(alpha=0.2)  # in place of nn.CrossEntropyLoss()
for _ in range(300):
    optimiser.zero_grad()
    criterion(network(images[:100]), labels[:100]).backward()
    optimiser.step()

accuracy = (network(images[100:]).argmax(dim=1) == labels[100:]).float().mean()
print(f"Accuracy: {accuracy:.2f}")
