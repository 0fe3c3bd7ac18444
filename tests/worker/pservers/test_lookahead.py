"""A step takes one exchange however many tables it has, and a wrong guess changes no result."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from bireme_worker import mixed_optimizer, prefetch
from bireme_worker._tables.trainer.session import Session
from worker.pservers.shop import weights_of

TABLES, ROWS = 3, 40


class Fields(nn.Module):
    def __init__(self, ids_of):
        super().__init__()
        self.ids_of = ids_of
        self.tables = nn.ModuleList(nn.Embedding(ROWS, 2 + n, sparse=True) for n in range(TABLES))
        self.register_buffer("offsets", torch.arange(TABLES))

    def forward(self, batch):
        return sum(
            table(self.ids_of(self, batch, n)).sin().sum() for n, table in enumerate(self.tables)
        )


class Head(nn.Module):
    def forward(self, total):
        return total.cos()


def batch(step, size=5):
    ids = torch.randint(ROWS // 2, (size, TABLES), generator=torch.Generator().manual_seed(step))
    return {"ids": ids, "floats": ids.float(), "lists": ids.tolist()}


def train(model, batches, before=lambda step: None, max_grad_norm=None):
    torch.manual_seed(0)
    optimizer = mixed_optimizer(model, lr=0.1, max_grad_norm=max_grad_norm)
    for step, inputs in enumerate(batches):
        before(step)
        optimizer.zero_grad()
        model(inputs).backward()
        optimizer.step()
    return weights_of(model), torch.rand(1)


def in_place(model, batch, n):
    ids = batch["ids"][:, n].clone()
    ids += 1
    return ids


GUESSED = {
    "columns": lambda model, batch, n: batch["ids"][:, n],
    "offsets": lambda model, batch, n: (batch["ids"] + model.offsets).T[n],
    "hashed": lambda model, batch, n: (7 * batch["ids"].unbind(1)[n]) % ROWS,
    "floats": lambda model, batch, n: batch["floats"][:, n : n + 1].long(),
    "joined": lambda model, batch, n: torch.cat([batch["ids"][:, n], batch["ids"][:, 0]]),
    "positions": lambda model, batch, n: torch.arange(5),
}
NOT_GUESSED = {
    "random": lambda model, batch, n: torch.randint_like(batch["ids"], ROWS),
    "lists": lambda model, batch, n: torch.tensor(batch["lists"])[:, n],
    "in_place": in_place,
}


@pytest.mark.parametrize("way", [*GUESSED, *NOT_GUESSED])
def test_ids_are_guessed_from_the_inputs_where_they_can_be(served, exchanges, way):
    plain, batches = Fields({**GUESSED, **NOT_GUESSED}[way]), [batch(n) for n in range(8)]
    assert_close(train(served(copy.deepcopy(plain)), batches), train(plain, batches))
    assert exchanges() == (1 if way in GUESSED else TABLES)


def test_a_guess_that_stops_fitting_is_made_anew(served, exchanges):
    plain = Fields(lambda model, batch, n: batch["ids"].view(len(batch["ids"]), TABLES)[:, n])
    batches = [batch(n, 5 if n < 4 else 3) for n in range(21)]
    assert_close(train(served(copy.deepcopy(plain)), batches), train(plain, batches))
    # One pass finds that out, and the next is watched.
    assert exchanges() == (18 + 2 * TABLES) / 20


@pytest.mark.parametrize("whole", [True, False])
def test_a_compiled_model_trains_alike_and_takes_one_exchange(served, exchanges, whole):
    def model():
        torch.manual_seed(0)
        return nn.Sequential(Fields(GUESSED["offsets"]), nn.Tanh(), Head())

    def compiled(module):
        (module if whole else module[2]).compile(
            backend=lambda graph, _: graphs.append(graph) or graph
        )
        return module

    graphs, batches = [], [{"ids": batch(n, 5 + n // 2)["ids"]} for n in range(5)]
    assert_close(train(compiled(served(model())), batches), train(model(), batches))
    assert any("cos" in graph.code for graph in graphs)
    graphs.clear()
    torch.compiler.reset()
    assert exchanges() == 1


def test_clipping_takes_a_second_exchange(served, exchanges):
    train(served(Fields(GUESSED["columns"])), [batch(n) for n in range(4)], max_grad_norm=1.0)
    assert exchanges() == 2


@pytest.fixture
def sent(monkeypatch):
    """The requests to the first pserver."""
    requests, send = [], Session.ask
    monkeypatch.setattr(Session, "ask", lambda s, its: requests.append(its[0]) or send(s, its))
    return requests


def test_a_prefetched_batch_is_not_asked_for_again_and_each_id_is_sent_once(served, sent):
    plain, batches = Fields(GUESSED["columns"]), [batch(n, 50) for n in range(6)]
    model = served(copy.deepcopy(plain), 1)
    found = train(model, batches[:-1], lambda step: prefetch(model, batches[step + 1]))
    assert_close(found, train(plain, batches[:-1]))
    lookups = [request.tensors for request in sent if request.do == "look_up"]
    # Nothing is known in the first step, so the second batch was not prefetched.
    order = [2, 1, 3, 4, 5]
    assert [[rows.tolist() for rows in its] for its in lookups[TABLES:]] == [
        [column.unique().tolist() for column in batches[step]["ids"].T] for step in order
    ]


def test_a_batch_that_changes_after_its_prefetch_gets_its_own_rows(served):
    plain = Fields(GUESSED["columns"])
    model, reused = served(copy.deepcopy(plain)), batch(0)
    model(reused)
    prefetch(model, reused)
    reused["ids"].copy_(batch(1)["ids"])
    assert_close(model(reused), plain(reused))


def test_an_edit_outdates_prefetched_rows(served):
    model = served(Fields(GUESSED["columns"]))
    model(batch(0))
    prefetch(model, batch(1))
    for table in model.tables:
        nn.init.zeros_(table.weight)
    assert model(batch(1)) == 0


@pytest.mark.parametrize(("staleness", "lag"), [(0, 0), (1, 1)])
def test_prefetched_rows_lack_only_the_steps_that_the_job_allows(
    served, monkeypatch, staleness, lag
):
    monkeypatch.setenv("BIREME_STALENESS", str(staleness))
    table, ids = (
        served(nn.Embedding(1, 1, _weight=torch.zeros(1, 1), sparse=True)),
        torch.tensor([0]),
    )
    optimizer, seen = mixed_optimizer(table, lr=1.0, sparse=torch.optim.SGD), []
    for _ in range(5):
        optimizer.zero_grad()
        seen.append(table(ids))
        prefetch(table, ids)
        (-seen[-1]).sum().backward()
        optimizer.step()
    assert [row.item() for row in seen] == [max(0, step - lag) for step in range(5)]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_evaluation_between_steps_changes_nothing(served, mode):
    def evaluate(model):
        with mode():
            seen.append(float(model(batch(99))))

    plain, seen, batches = Fields(GUESSED["columns"]), [], [batch(99)] * 3
    for model in (served(copy.deepcopy(plain)), plain):
        train(model, batches, lambda _, model=model: evaluate(model))
    assert seen[:3] == pytest.approx(seen[3:])
    assert len(set(seen[:3])) == 3


def test_prefetch_does_nothing_without_pservers():
    model = Fields(lambda *_: pytest.fail("the model was run"))
    assert prefetch(model, batch(0)) is None
