import numpy as np
from samples import stripes

import fewlabel


def parts(count, seed):
    """Grainy plates of any brightness. Every fourth has a short, thin line somewhere."""
    rng = np.random.default_rng(seed)
    images = rng.normal(0, 8, (count, 96, 96)) + rng.uniform(90, 160, (count, 1, 1))
    for image in images[::4]:
        (row, column), along = rng.integers(20, 60, 2), np.arange(16)
        image[row + along, column + rng.integers(-1, 2) * along] += rng.choice([-50, 50])
    return images.astype(np.uint8), np.arange(count) % 4 == 0


def test_scratches_are_found_without_being_asked_for(tmp_path):
    model = fewlabel.Classifier(steps=300, verbose=False).fit(*parts(40, seed=0))
    assert (model.model_.settings["method"], model.model_.preprocessing.size) == ("marks", 96)
    assert model.evaluate(*parts(80, seed=1)).balanced_accuracy > 0.9

    model.save(tmp_path)
    again = fewlabel.Classifier(init=tmp_path, steps=2, verbose=False).fit(*parts(40, seed=2))
    assert again.model_.settings["method"] == "marks"


def test_large_images_that_are_told_apart_whole_stay_small(capsys):
    model = fewlabel.Classifier(steps=2).fit(
        *(stripes(8)[0].repeat(17, 1).repeat(17, 2), stripes(8)[1])
    )
    assert model.model_.preprocessing.size == 64
    messages = capsys.readouterr().err
    assert "marks" not in messages
    assert "under 1/4 of their size" in messages
