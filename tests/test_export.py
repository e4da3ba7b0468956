import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from samples import noise, stripes, write_image

import fewlabel
from fewlabel import FewlabelError
from fewlabel.inference import export

DOCS = Path(__file__).parents[1] / "docs" / "deploying.md"
X, _ = stripes(2, seed=1)


def test_the_documented_lines_give_what_predict_does(run, model, classifier, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run("export", model, "--out", "model.onnx")[0] == 0
    assert "--overwrite" in run("export", model, "--out", "model.onnx")[0]
    assert str(Path(fewlabel.__file__).parent).encode() not in Path("model.onnx").read_bytes()

    turned = Image.Exif()
    turned[0x0112] = 6
    large = np.asarray(Image.fromarray(X[0]).resize((700, 500)))
    for pixels, options in [
        (large, {"exif": turned}),
        (large[..., 0], {}),
        (np.dstack([X[2], noise(16, 16)]), {"format": "PNG"}),
    ]:
        photo, names = write_image(Path("photo.jpg"), pixels, **options), {}
        exec(re.search(r"```python\n(.*?)```", DOCS.read_text(), re.DOTALL)[1], names)
        assert names["classes"] == classifier.classes_.tolist()
        np.testing.assert_allclose(
            names["probabilities"], classifier.predict_proba(photo), atol=1e-4
        )


def test_embeddings_of_deep_images_in_any_batch(tmp_path):
    images = noise(9, 11, 11, 5, dtype=np.uint16, high=4096)
    embedder = fewlabel.Embedder(
        init="none", steps=2, size=11, network="4c3-4c3-8f", verbose=False
    ).fit(images)
    embedder.export(tmp_path / "a.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    about = session.get_modelmeta().custom_metadata_map
    assert json.loads(about["preprocessing"])["dtype"] == "uint16"
    assert "11 by 11" in about["resize"]
    (found,) = session.run(["embeddings"], {"images": images})
    np.testing.assert_allclose(found, embedder.transform(images), atol=1e-4)


def test_an_export_that_differs_is_not_written(tmp_path, monkeypatch):
    embedder = fewlabel.Embedder(init="none", steps=1, network="FC4", verbose=False).fit(X)
    as_onnx = export._convert_to_onnx

    def then_changed(module):
        content = as_onnx(module)
        module.network.branches[0].network.layers[0].bias.data += 0.01
        return content

    monkeypatch.setattr(export, "_convert_to_onnx", then_changed)
    with pytest.raises(FewlabelError, match="differ from PyTorch's"):
        embedder.export(tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())


def test_the_plain_module_is_a_copy(classifier):
    module, expected = classifier.to_module(), classifier.predict_proba(X)
    with pytest.raises(FewlabelError, match="resize the whole of it to 16 by 16"):
        module(torch.from_numpy(noise(2, 24, 24, 3)))
    np.testing.assert_allclose(module(torch.from_numpy(X)).detach(), expected, atol=1e-5)
    module.head.linear.weight.data.zero_()
    assert np.array_equal(classifier.predict_proba(X), expected)
