"""The CUDA path against the CPU's. These are skipped on a machine without a GPU."""

import numpy as np
import pytest
import torch
from samples import noise, stripes

import fewlabel
from fewlabel.augment import Transformations, Views, Windows
from fewlabel.data.preprocessing import Preprocessing

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_views_equal_the_cpus(dtype):
    pixels = torch.from_numpy(noise(8, 24, 24, 3, dtype=dtype))
    preprocessing = Preprocessing(size=24, bands=3, dtype=np.dtype(dtype).name)
    on_cpu, on_gpu = (
        Views(pixels.to(device), preprocessing, Transformations(shift=0.2, pca=(0.5, 2)), 24).draw(
            Windows.whole(np.arange(8)), np.random.default_rng(0)
        )
        for device in ("cpu", "cuda")
    )
    torch.testing.assert_close(on_gpu.cpu(), on_cpu, atol=2e-3, rtol=0)


@pytest.mark.parametrize("size", [16, 96])
def test_a_model_trained_on_the_gpu_predicts_alike_on_the_cpu_and_in_any_batch(size):
    model = fewlabel.Classifier(init="none", steps=60, device="cuda", verbose=False)
    model.fit(*stripes(8, size=size), unlabeled=stripes(20, seed=2, size=size)[0])
    images, labels = stripes(5, seed=1, size=size)
    together = model.predict_proba(images)
    assert model.score(images, labels) == 1
    np.testing.assert_allclose(model.predict_proba(images[:1]), together[:1], atol=1e-4)
    on_cpu = model.set_params(device="cpu").predict_proba(images)
    np.testing.assert_allclose(on_cpu, together, atol=1e-4)
