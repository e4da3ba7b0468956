"""Let the small networks answer alone where they are sure, to spare most images the backbone."""

import torch
from torch import Tensor

from fewlabel.fit.calibration import find_scale
from fewlabel.inference.head import EarlyExit, Head, compute_margins
from fewlabel.models.ensemble import Ensemble

_MOST_CHANGED = 0.0025  # of the answers, in the mean over the classes; 0.01 cost 0.3 points
_MOST_EARLY = 0.9  # of the pool, even if no answer would change
# Fewer unlabeled images cannot show what the small networks miss.
_LEAST_POOL, _LEAST_A_CLASS = 300, 5


@torch.no_grad()
def fit_early_exit(network: Ensemble, head: Head, pool: Tensor) -> EarlyExit | None:
    """Find the least margin at which the answers for the `pool`'s features hardly change."""
    if len({branch.is_slow for branch in network.branches}) < 2 or len(pool) < _LEAST_POOL:
        return None
    logits = head(pool)
    answers = logits.argmax(dim=1)
    counts = answers.bincount(minlength=logits.shape[1])
    if counts.min() < _LEAST_A_CLASS:
        return None
    rule = EarlyExit(network.width)
    flags = [torch.full([each.network.width], not each.is_slow) for each in network.branches]
    rule.quick.copy_(torch.cat(flags))
    quick = head.score_quickly(pool, rule)
    margins, order = compute_margins(quick).sort(descending=True)
    # Each class weighs the same, so that a rare one is not given up for speed.
    changed = (quick.argmax(dim=1) != answers) / (counts[answers] * len(counts))
    harmless = int((changed[order].cumsum(0) <= _MOST_CHANGED).sum())
    rule.margin.copy_(margins[min(harmless, int(_MOST_EARLY * len(pool)))])
    if not (sure := rule.is_sure(quick)).any():
        return None
    confidence = logits[sure].softmax(dim=1).amax(dim=1).mean()
    rule.scale.fill_(find_scale(quick[sure], float(confidence)))
    return rule
