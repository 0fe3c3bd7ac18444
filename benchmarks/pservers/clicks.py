"""The model's sizes and the data, which every contestant shares. It needs only NumPy."""

import numpy as np

SLOTS, VOCABULARY, WIDTH, HIDDEN, BATCH = 26, 40_000, 16, 64, 512
RATE = 0.002
# Steps before the timed ones, the timed ones, and those after them that give the AUC.
WARM, TIMED, SCORED = 20, 600, 100


def batches(rank):
    """Ids of shape (steps, BATCH, SLOTS), which count from 0 in each slot, and clicks."""
    pull = np.random.default_rng(0).normal(scale=0.35, size=(SLOTS, VOCABULARY))
    random = np.random.default_rng(1 + rank)
    zipf = np.arange(1, VOCABULARY + 1) ** -1.2
    ids = random.choice(VOCABULARY, (WARM + TIMED + SCORED, BATCH, SLOTS), p=zipf / zipf.sum())
    chance = 1 / (1 + np.exp(-pull[np.arange(SLOTS), ids].sum(-1)))
    return ids, (random.random(chance.shape) < chance).astype("float32")


def auc(scores, clicks):
    ranks, positive = scores.argsort().argsort() + 1, clicks.sum(dtype="float64")
    above = ranks[clicks > 0].sum() - positive * (positive + 1) / 2
    return above / (positive * (len(clicks) - positive))


def report(seconds, area):
    """Each batch is scored before it is trained on, and is seen once."""
    print(f"speed {TIMED * BATCH / seconds:.0f} auc {area:.5f}", flush=True)
