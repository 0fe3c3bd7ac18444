"""Checks of placement that need Paddle's own Python. Prints the outcome of each as JSON.

With a CPU wheel there is no second device to stand in for a GPU. So the copies are real, but
all go from CPU to CPU, and a tensor counts as being where it was copied to or computed.
"""

import contextlib
import json
import os
import sys
import tempfile
import traceback
from unittest import mock

import numpy as np
import paddle
from paddle import nn

import bireme_worker
from bireme_worker import _paddle

ROWS = 101


class Clicks(nn.Layer):
    def __init__(self, sparse=False):
        super().__init__()
        self.tables = nn.LayerDict({"a": nn.Embedding(ROWS, 4, sparse=sparse)})
        self.tower = nn.Sequential(nn.Linear(7, 16), nn.ReLU(), nn.Linear(16, 1))
        self.offset = self.create_parameter([1], is_bias=True)

    def forward(self, inputs):
        rows = self.tables["a"](x=inputs["ids"])
        return self.tower(paddle.concat([rows, *inputs["numbers"]], axis=1)) + self.offset


def clicks(**options):
    paddle.seed(0)
    return Clicks(**options)


def train(model, steps):
    random = np.random.default_rng(0)
    pull = random.normal(size=ROWS)
    optimizer = paddle.optimizer.Adam(0.03, parameters=model.parameters())
    losses = []
    for _ in range(steps):
        ids, numbers = random.integers(ROWS, size=64), random.normal(size=(64, 3)).astype("f")
        labels = paddle.to_tensor((pull[ids] + numbers[:, 0] > 0).astype("f")[:, None])
        logits = model({"ids": paddle.to_tensor(ids), "numbers": [paddle.to_tensor(numbers)]})
        loss = nn.functional.binary_cross_entropy_with_logits(logits, labels)
        optimizer.clear_grad()
        loss.backward()
        optimizer.step()
        losses.append(float(loss))
    return losses


@contextlib.contextmanager
def pretend_gpu():
    """Yields the copies made, as (target, shape)."""
    current, copies, where = ["cpu"], [], {}

    def copy(tensor, device):
        copies.append((device, tuple(tensor.shape)))
        moved = tensor._copy_to(paddle.CPUPlace(), True)
        where[moved.data_ptr()] = device, moved
        return moved

    def device_of(tensor):
        return where.setdefault(tensor.data_ptr(), (current[-1], tensor))[0]

    def noting(forward):
        def run(self, *args, **kwargs):
            result = forward(self, *args, **kwargs)
            device_of(result)
            return result

        return run

    with contextlib.ExitStack() as stack:
        for patch in (
            mock.patch.multiple(_paddle, gpu_count=lambda: 1, _copy=copy, _device_of=device_of),
            mock.patch.multiple(paddle, set_device=current.append, get_device=lambda: current[-1]),
            *(
                mock.patch.object(kind, "forward", noting(kind.forward))
                for kind in (Clicks, nn.Embedding, nn.Sequential)
            ),
        ):
            stack.enter_context(patch)
        yield copies
    assert current[-1] == "cpu"


def reported(key):
    with open(os.environ["BIREME_REPORT"]) as file:
        return [message[key] for message in map(json.loads, file) if key in message]


@contextlib.contextmanager
def refused(text):
    try:
        yield
    except bireme_worker.PlacementError as error:
        assert text in str(error), error
    else:
        raise AssertionError("nothing was refused")


@contextlib.contextmanager
def static_graph():
    paddle.enable_static()
    try:
        with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
            yield paddle.static.default_main_program()
    finally:
        paddle.disable_static()


def case_copies_pass_gradients():
    for sparse in (False, True):
        expected, model = train(clicks(sparse=sparse), 10), clicks(sparse=sparse)
        with pretend_gpu() as copies:
            bireme_worker.place(model, {"type:Embedding": "cpu"})
            assert ("gpu:0", (7, 16)) in copies
            losses = train(model, 10)
        np.testing.assert_allclose(losses, expected, rtol=1e-5)
        # The rows go up, and their gradient comes down.
        assert copies.count(("gpu:0", (64, 4))) == copies.count(("cpu", (64, 4))) == 10
        assert not any(ROWS in shape for _, shape in copies)


def case_report_and_state_dict():
    model = clicks()
    with pretend_gpu():
        bireme_worker.place(model, {"tables": -1})
    assert [tuple(row.values()) for row in reported("layers")[0]] == [
        ("offset", "Parameter", "gpu:0", 1, 4),
        ("tables.a", "Embedding", "cpu", 404, 1616),
        ("tower.0", "Linear", "gpu:0", 128, 512),
        ("tower.2", "Linear", "gpu:0", 17, 68),
    ]
    fresh = Clicks()
    assert fresh.set_state_dict(model.state_dict()) == ([], [])
    assert train(fresh, 2) == train(clicks(), 2)


def case_shared_weights():
    model = nn.LayerList([nn.Embedding(4, 4), nn.Linear(4, 4), nn.Linear(4, 4)])
    model[1].weight = model[0].weight
    with pretend_gpu():
        bireme_worker.place(model, {"0": "cpu"})
    assert model[1].weight is model[0].weight
    assert [row["device"] for row in reported("layers")[0]] == ["cpu", "cpu", "gpu:0"]


def case_the_current_gpu_is_the_replicas_own_but_the_cpu_stays():
    os.environ["BIREME_GPUS"] = "1"
    for before, after in (("gpu:0", "gpu:1"), ("cpu", "cpu")):
        with pretend_gpu(), mock.patch.object(_paddle, "gpu_count", lambda: 2):
            paddle.set_device(before)
            bireme_worker.place(clicks())
            assert paddle.get_device() == after
            paddle.set_device("cpu")


def case_refusals():
    with refused("tables.a (Embedding)"):
        bireme_worker.place(clicks(), {"embedding": "cpu"})
    with refused("enable_static"), bireme_worker.static_placement():
        pass
    model = clicks()
    with static_graph():
        with refused("static_placement"):
            bireme_worker.place(model)
        placing = bireme_worker.static_placement({"x": -1})
        with refused("The layers are: tower"), placing as layer, layer("tower"):
            pass
        os.environ["BIREME_GPUS"] = "0,1"
        with refused("one GPU"), bireme_worker.static_placement({"x": 1}):
            pass


def build_static(rules):
    ids = paddle.static.data("ids", [None], "int64")
    with bireme_worker.static_placement(rules) as layer:
        with layer("input"), layer("table", type="Embedding"):
            rows = paddle.static.nn.embedding(ids, size=[ROWS, 4])
        with layer("tower"):
            hidden = paddle.static.nn.fc(rows, size=2)
        loss = paddle.static.nn.fc(hidden, size=1).square().mean()
    paddle.optimizer.SGD(0.5).minimize(loss)
    return loss


def case_static_operations_are_tagged():
    with mock.patch.object(_paddle, "gpu_count", lambda: 1), static_graph() as program:
        build_static({"type:Embedding": "cpu"})
    tagged = {(op.type, op.attr("op_device")) for op in program.global_block().ops}
    assert {("lookup_table_v2", "cpu"), ("lookup_table_v2_grad", "cpu"), ("mul", "gpu")} <= tagged
    assert {("sgd", "cpu"), ("sgd", "gpu")} <= tagged
    assert [tuple(row.values()) for row in reported("layers")[0]] == [
        ("input", "", "gpu:0", 0, 0),
        ("input.table", "Embedding", "cpu", 404, 1616),
        ("tower", "", "gpu:0", 10, 40),
        ("(model)", "", "gpu:0", 3, 12),
    ]


def case_static_graph_trains_on_the_cpu_when_its_gpu_is_missing():
    os.environ["BIREME_GPUS"] = "0"
    with mock.patch.object(_paddle, "gpu_count", lambda: 0), static_graph():
        loss = build_static({"input": "cpu"})
        executor = paddle.static.Executor(paddle.CPUPlace())
        executor.run(paddle.static.default_startup_program())
        losses = [executor.run(feed={"ids": np.arange(8)}, fetch_list=[loss])[0] for _ in range(30)]
    assert losses[-1] < losses[0] / 2
    assert {row["device"] for row in reported("layers")[0]} == {"cpu"}
    assert "run on the CPU" in reported("warning")[0]


def run_cases():
    outcomes = {}
    for name, case in globals().items():
        if name.startswith("case_"):
            with tempfile.NamedTemporaryFile() as report, mock.patch.dict(os.environ):
                os.environ["BIREME_REPORT"] = report.name
                try:
                    case()
                    outcomes[name[len("case_") :]] = "passed"
                except Exception:
                    outcomes[name[len("case_") :]] = traceback.format_exc()
    print(json.dumps(outcomes))


def run_as_trainer():
    paddle.set_device("cpu")
    expected = train(clicks(), 100)
    losses = train(bireme_worker.place(clicks()), 100)
    bireme_worker.log_metric("first", losses[0])
    bireme_worker.log_metric("last", losses[-1])
    bireme_worker.log_metric("difference", np.abs(np.subtract(losses, expected)).max())


if __name__ == "__main__":
    run_as_trainer() if sys.argv[1:] == ["train"] else run_cases()
