"""The encoder for small defects."""

import numpy as np
import pytest
from samples import noise, scratched_plates, stripes

import fewlabel
from fewlabel.fit.encoders.scratch_settings import ScratchSettings


def test_scratches_are_found_without_being_asked_for(tmp_path, monkeypatch):
    # The usual network from scratch would take a minute, and might find them by itself.
    monkeypatch.setattr(ScratchSettings, "choose_network", lambda *_: "Std-C4(S4P0)@8-BN")
    model = fewlabel.Classifier(init="none", steps=300, verbose=False)
    model.fit(*scratched_plates(40, seed=0))
    assert model.model_.settings["weights"]["defects"] > 0.5
    assert model.model_.network.get_branch("defects").size == model.model_.preprocessing.size == 96
    assert model.evaluate(*scratched_plates(80, seed=1)).balanced_accuracy > 0.9

    model.save(tmp_path)
    again = fewlabel.Classifier(init=tmp_path, steps=2, verbose=False)
    assert "defects" in again.fit(*scratched_plates(40, seed=2)).model_.settings["weights"]


def test_marks_finds_scratches_in_five_bands_of_16_bits():
    def make_images(count, seed):
        plates, labels = scratched_plates(count, seed, size=64)
        grain = noise(count, 64, 64, 5, seed=seed, high=100)
        return (plates[..., None] * np.arange(10, 15) + grain).astype(np.uint16), labels

    model = fewlabel.Classifier(init="none", method="marks", steps=150, verbose=False)
    model.fit(*make_images(40, seed=0))
    assert model.model_.settings["weights"] == {"defects": 1}
    assert model.evaluate(*make_images(80, seed=1)).balanced_accuracy > 0.9


@pytest.mark.parametrize(("size", "dtype"), [(8, np.uint8), (17, np.uint16), (40, np.float32)])
def test_marks_takes_small_images(size, dtype, tmp_path):
    images, labels = stripes(6, size=size)
    model = fewlabel.Classifier(init="none", method="marks", steps=3, verbose=False)
    model.fit(images.astype(dtype), labels).save(tmp_path)
    assert model.model_.settings["steps"] == {"Pretraining on synthetic defects": 3}
    assert fewlabel.load(tmp_path).score(images.astype(dtype), labels) == 1


def test_large_images_that_are_told_apart_whole_stay_small():
    images, labels = stripes(8)
    model = fewlabel.Classifier(init="none", steps=2, verbose=False)
    model.fit(images.repeat(17, 1).repeat(17, 2), labels)
    assert [(b.encoder, b.size) for b in model.model_.network.branches] == [("scratch", 64)]
