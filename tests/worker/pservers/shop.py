"""A model that uses tables in every way that pservers allow, and its training."""

import contextlib
import functools

import torch
from torch import nn

import bireme_worker

USERS, ITEMS, TAGS, ROWS, STEPS = 53, 101, 17, 24, 6

OPTIMIZERS = {
    "sgd": torch.optim.SGD,
    "adagrad": functools.partial(torch.optim.Adagrad, lr_decay=0.1, initial_accumulator_value=0.1),
    "adam": functools.partial(torch.optim.SparseAdam, betas=(0.8, 0.9)),
    "rowwise": bireme_worker.rowwise_adagrad,
}


class Shop(nn.Module):
    def __init__(self):
        super().__init__()
        self.user = nn.Embedding(USERS, 4, sparse=True)
        self.item = nn.Embedding(ITEMS, 4, padding_idx=3, sparse=True)
        self.basket = nn.EmbeddingBag(ITEMS, 4, mode="mean", padding_idx=-1, sparse=True)
        self.tags = nn.EmbeddingBag(TAGS, 3, mode="sum", sparse=True)
        self.sometimes = nn.Embedding(USERS, 4, sparse=True)
        self.top = nn.Sequential(nn.Linear(15, 5), nn.Tanh(), nn.Linear(5, 1))

    def forward(self, ids, tags, weights, rare=False):
        user = self.user(ids[:, 0] % USERS)
        if rare:
            user += self.sometimes(ids[:, 1] % USERS)
        features = [
            user * self.item(ids[:, 1]),
            self.item(ids[:, 2:4].int()).sum(1),
            self.basket(ids[:, 1:]),
            self.tags(tags.flatten(), 2 * torch.arange(len(tags)), weights.flatten()),
        ]
        return self.top(torch.cat(features, dim=1)).squeeze(1)


def shop(seed=0):
    """In double precision, so that only a real difference shows."""
    torch.manual_seed(seed)
    return Shop().double()


def batch(step, rank=0, ranks=1):
    random = torch.Generator().manual_seed(step)
    ids = torch.randint(ITEMS, (ROWS, 5), generator=random)
    ids[::5, 2], ids[1::4, 4] = 3, ITEMS - 1
    tags = torch.randint(TAGS, (ROWS, 2), generator=random)
    weights, labels = torch.rand(ROWS, 3, generator=random, dtype=torch.float64).split(2, dim=1)
    *inputs, labels = (column[rank::ranks] for column in (ids, tags, weights, labels[:, 0]))
    return (*inputs, step % 3 == 1), labels


def optimizer_for(model, kind="adam", max_grad_norm=None):
    return bireme_worker.mixed_optimizer(
        model, lr=0.05, sparse=OPTIMIZERS[kind], max_grad_norm=max_grad_norm
    )


def train(model, optimizer, steps=range(STEPS), rank=0, ranks=1, prefetch=False, halves=False):
    for step in steps:
        optimizer.param_groups[-1]["lr"] = 0.05 / (1 + step)
        optimizer.zero_grad()
        for part in [100 + step] * halves + [step]:
            inputs, labels = batch(part, rank, ranks)
            loss = (model(*inputs) - labels).square().mean()
            if prefetch and part == step:
                bireme_worker.prefetch(model, *batch(step + 1, rank, ranks)[0])
            with contextlib.nullcontext() if part == step else bireme_worker.no_sync():
                loss.backward()
        optimizer.step()
    return weights_of(model)


def weights_of(model):
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}
