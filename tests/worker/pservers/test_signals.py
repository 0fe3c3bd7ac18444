"""A script that saves when it is told to stop. The signal may come at any moment."""

import signal
import threading

import pytest
from torch.testing import assert_close

from bireme_worker import load, save
from bireme_worker._checkpoint.draft import Draft
from bireme_worker._checkpoint.saved import Saved
from bireme_worker._tables.trainer.connection import Channel
from bireme_worker._tables.trainer.remote import RemoteTensor
from worker.pservers.shop import optimizer_for, shop, train, weights_of


@pytest.fixture
def path(tmp_path):
    return tmp_path / "checkpoint"


@pytest.fixture(params=["pserver", "cpu"])
def placed(request, served):
    return served if request.param == "pserver" else lambda model: model


@pytest.fixture
def on_signal():
    """Sets the handler of SIGUSR1 and SIGUSR2."""
    before = {number: signal.getsignal(number) for number in (signal.SIGUSR1, signal.SIGUSR2)}
    yield lambda call: [signal.signal(number, lambda *_: call()) for number in before]
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.fixture
def before_call(monkeypatch):
    """Does something once, when the main thread has called a method so many times."""

    def patch(owner, method, calls, action):
        stock, left = getattr(owner, method), [calls]

        def patched(*args):
            if threading.current_thread() is threading.main_thread():
                left[0] -= 1
                if left == [-1]:
                    action()
            return stock(*args)

        monkeypatch.setattr(owner, method, patched)

    return patch


def raising(*numbers):
    return lambda: [signal.raise_signal(number) for number in numbers]


def stored(path):
    extra = load(plain := shop(9), None, path)
    return weights_of(plain), extra


@pytest.mark.parametrize("limit", [None, 0.05])
@pytest.mark.parametrize("method", ["_send", "_take"])
@pytest.mark.parametrize("calls", range(4))
def test_an_interrupt_at_any_point_leaves_a_whole_number_of_steps_to_save(
    served, before_call, path, limit, method, calls
):
    model, plain = served(shop()), shop()
    train(model, optimizer := optimizer_for(model, "adam", limit), range(3))
    before_call(Channel, method, calls, raising(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train(model, optimizer, range(3, 9))
    save(model, optimizer, path)
    [steps] = {int(state["step"]) for state in optimizer.state.values()}
    train(plain, its := optimizer_for(plain, "adam", limit), range(steps))
    load(resumed := shop(1), loaded := optimizer_for(resumed, "adam", limit), path)
    assert_close(weights_of(resumed), weights_of(plain))
    assert_close(expected := train(model, optimizer), train(plain, its))
    assert_close(train(resumed, loaded), expected)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize(("owner", "method"), [(Draft, "write"), (Draft, "commit")])
def test_a_handler_saves_after_the_save_that_is_under_way(
    placed, on_signal, before_call, path, owner, method
):
    model = placed(shop())
    weights = train(model, optimizer := optimizer_for(model))
    on_signal(lambda: save(model, optimizer, path, extra={"by": "handler"}))
    before_call(owner, method, 0, raising(signal.SIGUSR1, signal.SIGUSR2))
    save(model, optimizer, path, extra={"by": "loop"})
    assert_close(stored(path)[0], weights)
    assert stored(path)[1] == {"by": "handler"}


def test_a_handler_runs_even_if_an_interrupt_came_before_its_signal(on_signal, before_call, path):
    heard = []
    on_signal(lambda: heard.append(stored(path)[1]))
    before_call(Draft, "write", 0, raising(signal.SIGINT, signal.SIGUSR1))
    with pytest.raises(KeyboardInterrupt):
        save(shop(), None, path, extra={"step": 1})
    assert heard == [{"step": 1}]


def test_a_handler_never_saves_half_of_a_load(placed, on_signal, before_call, path):
    save(first := shop(), None, path)
    model = placed(shop(1))
    on_signal(lambda: save(model, None, path, extra={"by": "handler"}))
    before_call(Saved, "read", 6, raising(signal.SIGUSR1))
    load(model, None, path)
    assert_close(stored(path)[0], weights_of(first))
    assert stored(path)[1] == {"by": "handler"}


def test_the_same_signal_again_does_not_wait_and_cannot_spoil_the_checkpoint(
    placed, on_signal, before_call, path
):
    save(first := shop(), None, path)
    model = placed(shop(1))
    on_signal(lambda: save(model, None, path))
    before_call(Saved, "read", 6, raising(signal.SIGUSR1, signal.SIGUSR1))
    with pytest.raises(RuntimeError, match=r"save\(\) was called in the middle of load\(\)"):
        load(model, None, path)
    assert_close(stored(path)[0], weights_of(first))


def test_a_save_on_another_thread_is_of_one_step(served, monkeypatch, path):
    model, plain = served(shop()), shop()
    train(model, optimizer := optimizer_for(model), range(2))
    read, begun, trained = RemoteTensor.read, threading.Event(), threading.Event()

    def slowly(tensor, rows):
        values = read(tensor, rows)
        if not begun.is_set():
            begun.set()
            trained.wait(0.5)  # In vain, if the save holds the steps back.
        return values

    monkeypatch.setattr(RemoteTensor, "read", slowly)
    (thread := threading.Thread(target=save, args=(model, optimizer, path))).start()
    begun.wait()
    train(model, optimizer, range(2, 4))
    trained.set()
    thread.join()
    assert_close(stored(path)[0], train(plain, optimizer_for(plain), range(2)))
