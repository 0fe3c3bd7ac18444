"""The same model on Paddle's parameter servers, in their usual asynchronous mode.

The data is parsed and in memory before the clock starts.
"""

import os
import tempfile
import time

import clicks
import numpy as np
import paddle
from clicks import BATCH, HIDDEN, RATE, SLOTS, TIMED, VOCABULARY, WARM, WIDTH
from paddle.distributed import fleet


def build_model():
    """The inputs, the loss, and the counts of clicks and of other rows by their score."""
    slots = [paddle.static.data(f"slot{n}", shape=[None, 1], dtype="int64") for n in range(SLOTS)]
    label = paddle.static.data("label", shape=[None, 1], dtype="int64")
    rows = paddle.static.nn.sparse_embedding(
        paddle.reshape(paddle.concat(slots, axis=1), [-1, 1]),
        size=[SLOTS * VOCABULARY + 1, WIDTH],
        param_attr=paddle.ParamAttr("table", paddle.nn.initializer.Uniform(-0.0173, 0.0173)),
    )
    features = paddle.reshape(rows, [-1, SLOTS * WIDTH])
    logit = paddle.static.nn.fc(paddle.static.nn.fc(features, HIDDEN, activation="relu"), 1)
    loss = paddle.nn.functional.binary_cross_entropy_with_logits(logit, label.astype("float32"))
    chance = paddle.nn.functional.sigmoid(logit).detach()
    counts = paddle.static.auc(paddle.concat([1 - chance, chance], axis=1), label)[2][2:4]
    return [*slots, label], loss, counts


def in_memory(inputs, ids, clicked):
    dataset = paddle.distributed.InMemoryDataset()
    dataset.init(batch_size=BATCH, thread_num=1, use_var=inputs, pipe_command="cat")
    # Id 0 is padding.
    columns = [(1 + ids + VOCABULARY * np.arange(SLOTS)).reshape(-1, SLOTS), clicked.ravel()]
    with tempfile.NamedTemporaryFile() as file:
        np.savetxt(file.name, np.column_stack(columns), fmt="1 %d")
        dataset.set_filelist([file.name])
        dataset.load_into_memory()
    return dataset


def train(inputs, counts):
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(paddle.static.default_startup_program())
    fleet.init_worker()
    parts = (np.split(each, [WARM, WARM + TIMED]) for each in clicks.batches(fleet.worker_index()))
    warm, timed, scored = (in_memory(inputs, *part) for part in zip(*parts, strict=True))
    program, scope = paddle.static.default_main_program(), paddle.static.global_scope()
    executor.train_from_dataset(program, warm)
    fleet.barrier_worker()
    start = time.perf_counter()
    executor.train_from_dataset(program, timed)
    seconds = time.perf_counter() - start
    tensors = [scope.find_var(its.name).get_tensor() for its in counts]
    before = [np.array(tensor) for tensor in tensors]
    executor.train_from_dataset(program, scored)
    clicked, others = ((np.array(t) - b).ravel() for t, b in zip(tensors, before, strict=True))
    above = (clicked * (others.cumsum() - others / 2)).sum()
    clicks.report(seconds, above / (clicked.sum() * others.sum()))
    fleet.barrier_worker()
    fleet.stop_worker()


def main():
    os.chdir(os.environ["BIREME_OUTPUT"])
    paddle.enable_static()
    paddle.seed(0)
    fleet.init(is_collective=False)
    inputs, loss, counts = build_model()
    strategy = fleet.DistributedStrategy()
    strategy.a_sync = True
    fleet.distributed_optimizer(paddle.optimizer.Adam(RATE), strategy).minimize(loss)
    if fleet.is_server():
        fleet.init_server()
        fleet.run_server()
    else:
        train(inputs, counts)


if __name__ == "__main__":
    main()
