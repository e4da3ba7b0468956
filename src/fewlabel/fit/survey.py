"""Ask the labels how to look at the images: small and whole, or large, for small marks."""

from dataclasses import asdict, dataclass, replace

from fewlabel.engine.budget import Budget
from fewlabel.fit import plan
from fewlabel.fit.invariances import Invariances, Skill, judged
from fewlabel.fit.job import Job
from fewlabel.fit.stages import Stages

_LABELS_FOR_JUDGING = 500
_MOST_LABELS_FOR_MARKS = 3000  # at the large size, more would fill the memory
_MOST_CLASSES_FOR_MARKS = 10
_SKILL_THAT_SUFFICES, _LEAD_FOR_MARKS = 0.6, 0.1
_SHARE_FOR_MARKS = 0.2  # at most, of the budget


@dataclass(frozen=True)
class Survey:
    """The job to go on with. The survey has taken `steps`, which may have `pretrained` its network.

    The `invariances` were `judged`, or else are defaults.
    """

    job: Job
    stages: Stages
    invariances: Invariances
    judged: bool
    steps: int = 0
    pretrained: bool = False


def surveyed(job: Job) -> Survey:
    assert job.labels
    if job.options.method == "marks":
        return Survey(job, *job.stages(job.unjudged_invariances()), judged=False)
    with job.trainer.fork_rng("Invariances") as rng:
        invariances, skill = judged(job.views, job.labels.at_most(_LABELS_FOR_JUDGING, rng), rng)
    process_group = job.trainer.process_group
    found = process_group.broadcast(asdict(invariances) if invariances else {})
    to_beat = process_group.broadcast(skill.mean)
    usual = Survey(job, *job.stages(Invariances(**found)), judged=bool(found))
    options = job.options
    free = not (options.method or options.network or job.start)
    large = (options.size or job.side) >= plan.MARKS_SIZES.start
    few = len(job.labels.images) <= _MOST_LABELS_FOR_MARKS
    few = few and len(job.labels.classes) <= _MOST_CLASSES_FOR_MARKS
    if not (free and large and few and to_beat < _SKILL_THAT_SUFFICES):
        return usual

    job.trainer.reporter.say("Whole images tell the classes apart poorly. Trying small marks.")
    marks, its_skill = _with_marks(job.for_marks())
    if process_group.broadcast(
        its_skill.clear and its_skill.mean - its_skill.error > to_beat + _LEAD_FOR_MARKS
    ):
        job.trainer.reporter.say("Small marks tell them apart, so the model will look for those.")
        return marks
    job.trainer.reporter.say("Small marks do no better.")
    return replace(usual, steps=marks.steps)


def _with_marks(job: Job) -> tuple[Survey, Skill]:
    stages, invariances = job.stages(job.unjudged_invariances())
    most = job.budget(round(plan.MARKS_STEPS / _SHARE_FOR_MARKS)).take_share(_SHARE_FOR_MARKS)
    limit = plan.MARKS_STEPS if most.steps is None else min(most.steps, plan.MARKS_STEPS)
    steps = stages.pretrain(Budget(steps=limit, deadline=most.deadline))
    assert job.labels
    with job.trainer.fork_rng("Marks") as rng:
        labels = job.labels.at_most(_LABELS_FOR_JUDGING, rng)
    features = stages.features(labels.images)
    skill = Skill.of(labels.ridge(features).held_out_scores(features), labels.indices)
    return Survey(job, stages, invariances, judged=True, steps=steps, pretrained=True), skill
