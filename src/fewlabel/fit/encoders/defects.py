"""The encoder for small defects: a narrow network at high resolution, trained on synthetic ones."""

from dataclasses import dataclass, replace
from typing import Self

from fewlabel.errors import FewlabelError
from fewlabel.fit.budget_plan import Stage
from fewlabel.fit.context import RunContext
from fewlabel.fit.encoders.base import Encoder, EncoderSettings, Request
from fewlabel.fit.encoders.training import train_stage
from fewlabel.fit.labels import Labels
from fewlabel.models.defect_detector import DefectDetector
from fewlabel.models.ensemble import Branch
from fewlabel.objectives.synthetic_defects import SyntheticDefectObjective

_PRETRAINING = "Pretraining on synthetic defects"


@dataclass(frozen=True, kw_only=True)
class DefectSettings(EncoderSettings):
    """The settings of `DefectEncoder`."""

    size: int = 320  # at most
    least_side: int = 96  # in smaller images, the other encoders see all the detail
    prior_weight: float = 0.5  # most classes are not told apart by small defects
    # Each location sees about 90 px: a defect, and enough around it to tell what is normal.
    notation: str = (
        "Std-C5(S2P2)@16-BN-C3(S2P1)@32-BN-C3(S1P1)@32-BN-C3(S2P1)@48-BN-C3(S1P1)@48-BN-"
        "C3(S2P1)@64-BN-C3(S1P1)@48-BN"
    )
    crop: int = 64
    batch: int = 32
    steps: int = 600  # 1,500 did no better, and nor did fine-tuning on the labels
    seconds_a_step: float = 0.035


class DefectEncoder(Encoder):
    """Finds evidence of a few pixels, such as a scratch or a stained spot, in large images."""

    name = "defects"
    settings: DefectSettings

    @classmethod
    def propose(cls, request: Request) -> Self | None:
        options, usual = request.options, DefectSettings()
        size = options.size or min(request.side, usual.size)
        if options.method == "marks" and not request.adapts_backbone:
            return cls(replace(usual, size=size, notation=options.network or usual.notation))
        chosen_by_user = options.method or options.network or request.adapts_backbone
        return None if chosen_by_user or size < usual.least_side else cls(replace(usual, size=size))

    @classmethod
    def restore(cls, branch: Branch, request: Request) -> Self:
        return cls(DefectSettings(size=request.options.size or branch.size), branch.network)

    @classmethod
    def describe(cls, branch: Branch) -> str:
        return (
            f"a network at {branch.size} px that learned to locate synthetic defects (after "
            "CutPaste, Li et al., 2021)"
        )

    def plan_stages(self, run: RunContext, labels: Labels | None) -> dict[str, Stage]:
        if self.restored and labels:
            return {}
        if self.restored and not isinstance(self.network, DefectDetector):
            raise FewlabelError(
                "A marks model of version 0.3.0 cannot be pretrained further. Leave out --init."
            )
        steps = self.settings.steps
        return {_PRETRAINING: Stage(steps, steps * self.settings.seconds_a_step)}

    def prepare(self, run: RunContext, labels: Labels | None) -> None:
        settings, trainer, views = self.settings, run.trainer, run.views
        # It learns on crops of the stored images, so it must see whole ones at that scale too.
        self.settings = replace(settings, size=views.preprocessing.size)
        crop = min(settings.crop, views.preprocessing.size)
        if not self.restored:
            with trainer.fork_rng("Defect detector"):
                bands = views.preprocessing.bands
                self.network = DefectDetector(settings.notation, bands=bands, size=crop)
            self.network.trunk.measure_inputs(views.sample().cpu())
        if _PRETRAINING in run.plan.stages and isinstance(self.network, DefectDetector):
            batch = trainer.process_group.split_batch(settings.batch)
            crops = replace(views, size=crop)
            objective = SyntheticDefectObjective(self.network, crops, batch=batch)
            train_stage(run, self, _PRETRAINING, objective)

    def list_probe_widths(self) -> list[int]:
        anomalies = getattr(self.network, "anomaly_width", self.network.width)
        return [*{self.network.width: None, anomalies: None}]
