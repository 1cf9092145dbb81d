"""What a crash costs. Where steps are paid below zero, an early end would else be the quickest way to stop paying."""

from goalrl.rows import Batch, steps_taken

IS_CRASH = "is_crash"
"""The column that marks the endings of a goal env which are not successes. A batch without any may lack it."""
_LONGEST_HORIZON = 1000


def charge_crashes(batch: Batch, discount: float) -> Batch:
    """The batch with each crash also paying for never arriving: its worst other reward, at every later step.

    Nothing is added where no reward is negative, since a crash then forgoes more than it saves.
    """
    charged = {}
    for prefix in (key.removesuffix(IS_CRASH) for key in batch if key.rpartition("/")[2] == IS_CRASH):
        reward, crashed = batch[prefix + "reward"].copy(), batch[prefix + IS_CRASH][:, 1:]
        taken = steps_taken(batch[prefix + "is_last"])
        worst = reward[:, 1:][taken & ~crashed].min(initial=0)
        reward[:, 1:][taken & crashed] += worst * discount / max(1 - discount, 1 / _LONGEST_HORIZON)
        charged[prefix + "reward"] = reward
    return batch | charged
