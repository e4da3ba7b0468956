"""Learn embeddings without labels, and give them to any of scikit-learn's estimators."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fewlabel

digits = load_digits()
images = (15 * digits.images).astype(np.uint8)  # or a folder's path

# Leave out init to add a pretrained backbone, which is downloaded once.
features = fewlabel.Embedder(init="none", steps=60).fit(images[:1000]).transform(images)
probe = make_pipeline(StandardScaler(), LogisticRegression())
probe.fit(features[:100], digits.target[:100])
print(f"Accuracy: {probe.score(features[1000:], digits.target[1000:]):.2f}")
