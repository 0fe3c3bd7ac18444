"""Threads, forks and deaths at the worst moments. None may leave a trainer hanging."""

import gc
import multiprocessing
import threading

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from bireme_worker._tables import wire
from support.cli import wait_until
from worker.pservers.servers import HOST
from worker.pservers.shop import batch, optimizer_for, shop, train, weights_of


def test_another_thread_may_look_rows_up_in_the_middle_of_a_step(served):
    plain, model, done, looks = shop(), served(shop()), threading.Event(), []

    def look():
        while not done.is_set():
            with torch.no_grad():
                looks.append(model.user(torch.tensor([1])))

    (thread := threading.Thread(target=look)).start()
    try:
        wait_until(lambda: looks)
        found = train(model, optimizer_for(model, "adam", 0.05), range(20))
    finally:
        done.set()
        thread.join()
    assert_close(found, train(plain, optimizer_for(plain, "adam", 0.05), range(20)))


def test_a_forked_process_can_neither_use_nor_harm_the_parents_links(served):
    model, (ours, theirs) = served(shop()), multiprocessing.Pipe()

    def child():
        gc.collect()
        with pytest.raises(RuntimeError) as caught:
            model.user(torch.tensor([1]))
        theirs.send(str(caught.value))

    gc.disable()
    try:
        served(shop())  # It is garbage, which the child will be the first to collect.
        (process := multiprocessing.get_context("fork").Process(target=child)).start()
    finally:
        gc.enable()
    process.join()
    assert process.exitcode == 0
    assert "forked" in ours.recv()
    assert_close(model(*batch(0)[0]), shop()(*batch(0)[0]))


def test_a_failed_trace_leaves_the_model_usable(served):
    model, ids = served(nn.Sequential(nn.Embedding(5, 2))), torch.tensor([1])
    with pytest.raises(RuntimeError, match="cannot be traced"):
        torch.jit.trace(model, ids)
    assert_close(model(ids), weights_of(model)["0.weight"][ids])


def test_a_peer_that_dies_in_the_middle_of_a_message_is_noticed(servers, monkeypatch):
    gc.collect()  # The models of earlier tests would hear of the restart.
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    link, rows = wire.connect(HOST, int(servers.endpoints(3).rpartition(":")[2])), 1 << 21
    table = {"model": -1, "tables": [("big", rows, 32, "float32")], "edit": (0, 0)}
    part = {"after": 0, "table": 0, "tensor": "weight", "ids": (0, rows)}
    calls = [
        ("create", {**table, "server": 0, "servers": 1, "trainers": 1}, 0),
        ("read", {**part, "edit": (0, 0)}, 0),
    ]
    arriving = link.receive(wire.ROOM + 128 * rows)
    arriving.packed[:8] = 0
    link.send(wire.pack(wire.Message({"calls": calls, "answer": True}))).wait()
    while not arriving.packed[:8].any():
        continue
    servers.restart(2)
    try:
        arriving.wait(30)
    except wire.LinkLost as error:
        assert "Timed out" not in str(error)
    else:  # We were too slow to cut it.
        assert wire.unpack(arriving.packed).tensors[0].shape == (rows, 32)
