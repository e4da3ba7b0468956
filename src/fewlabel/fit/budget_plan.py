"""Divide a run's steps or minutes among its stages."""

from dataclasses import dataclass, field

from fewlabel.engine.budget import Budget


@dataclass(frozen=True)
class Stage:
    """A stage's usual training `steps`, and about the `seconds` that it takes on two cores."""

    steps: int
    seconds: float


@dataclass
class BudgetPlan:
    """The stages that are still to come, by name, and what is `left` of --steps or --minutes.

    Each stage gets a share of what is left in proportion to its usual length, so whatever a
    stage leaves unused passes to the later ones. With neither option, each gets its usual steps.
    """

    left: Budget
    stages: dict[str, Stage] = field(default_factory=dict)

    def allot(self, name: str) -> Budget:
        """Take a stage off the plan, and return its budget."""
        coming, stage = [*self.stages.values()], self.stages.pop(name)
        if self.left.deadline is not None:
            return self.left.take_share(stage.seconds / sum(each.seconds for each in coming))
        if self.left.steps is None:
            return Budget(steps=stage.steps)
        budget = self.left.take_share(stage.steps / max(sum(each.steps for each in coming), 1))
        self.left = self.left.subtract_steps(budget.steps or 0)
        return budget
