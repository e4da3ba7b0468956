"""Step 3 of `fit`: weigh the encoders' linear probes, by held-out labels, into a teacher."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fewlabel.augment.windows import Indices
from fewlabel.fit.budget_plan import Stage
from fewlabel.fit.calibration import fit_stacking_weights, measure_stacking_loss
from fewlabel.fit.context import RunContext
from fewlabel.fit.encoders import Encoder, Probe
from fewlabel.fit.labels import Labels
from fewlabel.models.neighbours import smooth_over_neighbours

POOL_STAGE = "Features of the pool"
_MOST_LABELS = 6000  # for the probes, whose time grows with the square of their labels
_LABELS_A_MINUTE = 1000  # under --minutes; a backbone embeds these in a third of it
_LEAST_POOL = 50  # fewer images have no useful neighbours
_MOST_STEP = 128  # images of the pool, between looks at the clock
# An encoder is dropped unless the held-out loss is this much higher without it, in nats.
_LEAST_GAIN = 0.003


@dataclass(frozen=True)
class Teacher:
    """A weighted sum of probes.

    `held_out` has its out-of-fold logits for `labels`, `pool` the rows of the unlabeled images
    that it labels, and `probes` the weight of each.
    """

    labels: Labels
    held_out: Tensor
    pool: Indices
    probes: dict[Probe, float]

    def score_pool(self, fold: np.ndarray | None = None) -> Tensor:
        """Compute the pool's logits, without this fold of the labels if one is given."""
        scores = [weight * probe.score(self.pool, fold) for probe, weight in self.probes.items()]
        return torch.stack(scores).sum(dim=0)

    @property
    def weights(self) -> dict[tuple[Encoder, int], float]:
        """The probes' weights, summed by encoder and the number of features probed."""
        weights: dict[tuple[Encoder, int], float] = defaultdict(float)
        for probe, weight in self.probes.items():
            weights[probe.encoder, probe.width] += weight
        return weights

    @property
    def shares(self) -> dict[Encoder, float]:
        """The share of the weight that each encoder has."""
        shares = dict.fromkeys((encoder for encoder, _ in self.weights), 0.0)
        for (encoder, _), weight in self.weights.items():
            shares[encoder] += weight / sum(self.weights.values())
        return shares


def plan_pool(run: RunContext) -> dict[str, Stage]:
    """Set a quarter of the time aside for the features of unlabeled images."""
    seconds = sum(stage.seconds for stage in run.plan.stages.values())
    return {POOL_STAGE: Stage(0, seconds / 3 + 1)} if len(run.unlabeled) >= _LEAST_POOL else {}


def sample_probed_labels(run: RunContext, labels: Labels) -> Labels:
    """Return the labels that linear probes are fitted on: all, unless there are thousands."""
    most = int(np.clip(_LABELS_A_MINUTE * (run.options.minutes or np.inf), 500, _MOST_LABELS))
    with run.trainer.fork_rng("Probed labels") as rng:
        return labels if len(labels) <= most else labels.sample(most, rng)


def build_teachers(
    run: RunContext, encoders: Sequence[Encoder], labels: Labels
) -> tuple[Teacher, Teacher]:
    """Fit each encoder's probes, drop the encoders that add nothing, and stack the rest.

    The first teacher gives the pseudo-labels. The second has the encoders of the final model, and
    is another one only under --prefer speed.
    """
    probes = [probe for encoder in encoders for probe in encoder.fit_probes(run, labels)]
    learned = labels.groups[run.find_learned_labels(labels.images)]
    usable = labels.can_be_held_out & ~np.isin(labels.groups, learned)

    # Before the pool is embedded, which is where a dropped encoder would spend most of its time.
    teaching = final = _drop_useless_encoders(run, probes, labels, usable)
    if run.options.prefer == "speed":
        final = _drop_useless_encoders(run, [p for p in probes if p.encoder.small], labels, usable)
    kept = [encoder for encoder in encoders if encoder in teaching | final]
    for encoder in set(encoders) - final:
        for name in encoder.plan_stages(run, labels):
            run.plan.stages.pop(name, None)
    probes = [probe for probe in probes if probe.encoder in kept]

    pool = _choose_pool(run, kept, probes)
    if len(pool):
        probes += [_fit_neighbour_probe(run, encoder, labels, pool) for encoder in kept]
    scored = usable & _find_scored(probes)

    def stack(members: Collection[Encoder]) -> Teacher:
        chosen = [probe for probe in probes if probe.encoder in members]
        scores, truth, prior = _stack(chosen, labels, scored)
        fitted = fit_stacking_weights(scores, truth, prior)
        weights = run.trainer.process_group.broadcast(fitted.tolist())
        held_out = scores @ fitted.new_tensor(weights)
        return Teacher(labels[scored], held_out, pool, dict(zip(chosen, weights, strict=True)))

    teacher = stack(kept)
    if len(encoders) > 1:
        shares = (f"{each.name} {teacher.shares.get(each, 0):.0%}" for each in encoders)
        run.trainer.reporter.say(f"The held-out labels weigh the encoders: {', '.join(shares)}.")
    return teacher, teacher if final == set(kept) else stack(final)


def _find_scored(probes: Sequence[Probe]) -> np.ndarray:
    """Find the labels that every probe has held out."""
    return torch.stack([probe.held_out for probe in probes]).isfinite().all(dim=(0, 2)).numpy()


def _stack(
    probes: Sequence[Probe], labels: Labels, rows: np.ndarray
) -> tuple[Tensor, Indices, Tensor]:
    """Gather the held-out scores and the classes of these labels, and the probes' prior weights."""
    scores = torch.stack([probe.held_out for probe in probes], dim=2)[torch.from_numpy(rows)]
    counts = Counter(probe.encoder for probe in probes)
    prior = [probe.encoder.settings.prior_weight / counts[probe.encoder] for probe in probes]
    return scores, labels.indices[rows], torch.tensor(prior)


def _drop_useless_encoders(
    run: RunContext, probes: list[Probe], labels: Labels, usable: np.ndarray
) -> set[Encoder]:
    """Drop each encoder that does not lower the held-out loss, from the last. Return the rest."""
    scored = usable & _find_scored(probes)
    for encoder in reversed(dict.fromkeys(probe.encoder for probe in probes)):
        rest = [probe for probe in probes if probe.encoder is not encoder]
        if rest and scored.any():
            without, whole = (
                measure_stacking_loss(*_stack(each, labels, scored)) for each in (rest, probes)
            )
            if run.trainer.process_group.broadcast(without - whole < _LEAST_GAIN):
                probes = rest
    return {probe.encoder for probe in probes}


def _choose_pool(run: RunContext, encoders: Sequence[Encoder], probes: Sequence[Probe]) -> Indices:
    """Choose the unlabeled images to pseudo-label: as many as the encoders have time for."""
    if POOL_STAGE not in run.plan.stages:
        return run.unlabeled[:0]
    pool = run.unlabeled[: min(encoder.settings.most_pool for encoder in encoders)]
    deadline = run.plan.allot(POOL_STAGE).deadline
    done = len(pool) if deadline is None else 0
    while deadline and done < len(pool):
        # Small steps, since one that came from the cache says nothing of the next one's time.
        started, step = time.monotonic(), int(np.clip(done // 4, _LEAST_POOL, _MOST_STEP))
        for probe in probes:
            probe.score(pool[done : done + step], None)
        done += step
        late = torch.tensor(2 * time.monotonic() - started > deadline)
        if run.trainer.compute_once(f"{POOL_STAGE} {done}", late.clone):
            break
    return pool[:done]


def _fit_neighbour_probe(run: RunContext, encoder: Encoder, labels: Labels, pool: Indices) -> Probe:
    """Fit a probe on features averaged over neighbours, which spreads labels through clusters."""
    features = encoder.embed(run, np.concatenate([labels.images, pool]))
    known, unknown = smooth_over_neighbours(features).split([len(labels), len(pool)])
    # It can score only the pool, which is all that it is asked for.
    return Probe.fit(encoder, labels, known, lambda rows: unknown)
