"""A model computes the same on any device."""

from contextlib import suppress

import pytest
import torch
from samples import stripes
from torch.nn import functional

from fewlabel.models.ensemble import Resize


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize(("source", "target"), [(16, 24), (32, 224), (97, 64), (320, 64), (9, 9)])
def test_resize_against_torchs_interpolate(source, target, mode):
    images = torch.rand(2, 3, source, source, generator=torch.Generator().manual_seed(0))
    expected = functional.interpolate(images, target, mode=mode, antialias=target < source)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(Resize(source, target, mode)(images), expected)


@pytest.mark.parametrize("fails", [False, True])
def test_tf32_is_off_while_a_model_is_applied_and_then_restored(classifier, fails):
    backends, seen = [torch.backends.cudnn.conv, torch.backends.cuda.matmul], set()

    def note(*arguments):
        seen.update(backend.fp32_precision for backend in backends)
        if fails:
            raise MemoryError

    before = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "tf32"
        with (
            classifier.model_.network.branches[0].register_forward_hook(note),
            suppress(MemoryError),
        ):
            classifier.predict(stripes(1)[0])
        assert seen == {"ieee"}
        assert [backend.fp32_precision for backend in backends] == ["tf32"] * 2
    finally:
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision
