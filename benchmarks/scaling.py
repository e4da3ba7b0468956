"""Estimate a pretraining step on several machines like this one, from its compute and its bytes.

Each sends and receives 2 (n - 1) / n of the gradients, as in a ring, and none of that is hidden
behind the backward pass.
"""

from harness import calls_a_second, default_pretraining, machine, step_of

from fewlabel.engine.distributed import ProcessGroup
from fewlabel.engine.hardware import Hardware, keep_freed_memory

BATCH, EXCHANGES_A_STEP, SECONDS_A_HOP = 256, 6, 1e-4


def main():
    keep_freed_memory()
    print(machine())
    alone = None
    for machines in (1, 2, 4, 8):
        batch = ProcessGroup(size=machines).split_batch(BATCH)
        objective, _ = default_pretraining(batch=batch)
        compute = 1 / calls_a_second(step_of(objective, Hardware.choose("cpu")), 3)
        alone = alone or compute
        gradients = sum(weight.nbytes for weight in objective.parameters())
        features = 4 * machines * batch * objective.head[-1].out_features
        sent = (2 * gradients + features) * (machines - 1) / machines
        waiting = EXCHANGES_A_STEP * SECONDS_A_HOP * (machines - 1)
        gains = (
            alone / (compute + waiting + 8 * sent / bits) * machines * batch / BATCH
            for bits in (1e9, 1e10)
        )
        print(
            f"{machines}: {batch} views each, {1000 * compute:.0f} ms, {sent / 1e6:.1f} MB;"
            " views a second {:.1f}x at 1 Gbit/s, {:.1f}x at 10".format(*gains)
        )


if __name__ == "__main__":
    main()
