import numpy as np
import pytest
import torch
from torch.nn import functional

from fewlabel import FewlabelError
from fewlabel.nn import DisturbLabelLoss

DRAWS = 100_000


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def frequencies(criterion, label, classes):
    """The labels that the loss really used: its gradient is negative at each one alone."""
    scores = torch.zeros(DRAWS, classes, requires_grad=True)
    criterion(scores, torch.full((DRAWS,), label)).backward()
    return (scores.grad < 0).float().mean(dim=0)


@pytest.mark.parametrize("classes", [2, 10])
@pytest.mark.parametrize("alpha", [0.0, 0.1, 0.5, 1.0])
def test_label_frequencies_follow_the_formula(alpha, classes):
    expected = np.full(classes, alpha / classes)
    expected[1] = 1 - alpha * (classes - 1) / classes
    np.testing.assert_allclose(
        frequencies(DisturbLabelLoss(alpha), 1, classes), expected, atol=0.005
    )


def test_labels_stay_inside_their_group():
    criterion = DisturbLabelLoss(0.6, groups=[7, 3, 7, 3, 7])
    np.testing.assert_allclose(frequencies(criterion, 2, 5), [0.2, 0, 0.6, 0, 0.2], atol=0.005)


def test_labels_are_drawn_afresh_and_the_callers_are_kept():
    criterion, labels = DisturbLabelLoss(0.5), torch.zeros(1000, dtype=torch.long)
    assert not torch.equal(criterion.disturb(labels, 10), criterion.disturb(labels, 10))
    assert not labels.any()


@pytest.mark.parametrize("shape", [(4,), (6, 4), (2, 4, 3, 3)])
def test_in_eval_mode_it_is_cross_entropy(shape):
    scores = torch.randn(shape)
    labels = torch.randn(shape).argmax(dim=min(1, len(shape) - 1))
    options = {"weight": torch.rand(4), "reduction": "none", "label_smoothing": 0.1}
    criterion = DisturbLabelLoss(1.0, groups=[0, 0, 1, 1], **options)
    assert criterion(scores, labels).shape == labels.shape
    expected = functional.cross_entropy(scores, labels, **options)
    assert torch.equal(criterion.eval()(scores, labels), expected)


@pytest.mark.parametrize("groups", [None, [0, 0, 1]])
def test_ignored_labels_stay_ignored(groups):
    criterion = DisturbLabelLoss(1.0, groups=groups, reduction="sum")
    assert criterion(torch.randn(50, 3), torch.full((50,), -100)) == 0


def test_mistakes_are_named():
    with pytest.raises(FewlabelError, match="from 0 to 1"):
        DisturbLabelLoss(10)
    with pytest.raises(FewlabelError, match="class indices"):
        DisturbLabelLoss()(torch.zeros(2, 3), torch.zeros(2, 3))
    with pytest.raises(FewlabelError, match="2 entries for 3 classes"):
        DisturbLabelLoss(groups=[0, 1])(torch.zeros(2, 3), torch.zeros(2, dtype=torch.long))
