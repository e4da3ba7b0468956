"""The training loop, with its budgets, optimisers, checkpoints and devices."""
