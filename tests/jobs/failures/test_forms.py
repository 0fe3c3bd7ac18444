"""Each log in logs/ shows one form or trap. A new form needs a file there and a row here."""

import io
import re
from pathlib import Path

import pytest

from bireme_jobs.failures.diagnose import diagnose
from bireme_jobs.failures.frames import fold
from support import ROOT, SHARED
from support.logs import read_log

LOGS = Path(__file__).parent / "logs"

# name: kind, location, part of the message
READINGS = {
    "brpc-port-taken": ("address_in_use", "server.cpp:1005", "Fail to listen"),
    "brpc-refused": ("peer_lost", "brpc_ps_client.cc:386", "Connection refused"),
    "cgroup-oom": ("out_of_memory", None, "oom-kill"),
    "cut-off": ("exception", "train.py:61", "cut off"),
    "deepspeed-child-killed": ("signal", None, "SIGKILL"),
    "disk-full": ("disk_full", "train.py:80", "No space left"),
    "fluid-callstacks": ("exception", "concat_op.cc:70", "must have equal ranks"),
    "fluid-enforce": ("exception", "lookup_op.h:61", "An id lies outside the table"),
    "fluid-logged": ("exception", "adam_op.cc:58", "shapes of Param and Grad differ"),
    "glog-check": ("check_failed", "shard_table.cc:218", "rows_.size() == values.rows()"),
    "glog-interleaved": ("cuda_illegal_access", "hl_cuda_device.cc:602", "illegal memory"),
    "glog-signal-with-headers": ("signal", "paddle::operators::SplitIdsShard::Index", "SIGFPE"),
    "glog-socket-check": ("peer_lost", "SocketChannel.cpp:54", "len >= 0"),
    "gloo-enforce": ("exception", "pair.cc:510", "length <= capacity"),
    "grpc-unavailable": ("peer_lost", "client.py:12", "upstream is gone"),
    "healthy": None,
    "healthy-after-retry": None,
    "healthy-error-metric": None,
    "healthy-peers-leave": None,
    "jax-coordinator-lost": ("peer_lost", "client.h:80", "another task died"),
    "json-lines": ("exception", "serve.py:8", "LookupError: no such table"),
    "libcxx-terminate": ("exception", None, "std::out_of_range: no such slot"),
    "logger-prefix": ("address_in_use", "engine.py:380", "OSError: [Errno 98]"),
    "logger-prefix-tail": ("exception", "cache.py:8", "KeyError: 'block size'"),
    "message-two-lines-below": ("load_error", "train.py:3", "ImportError: libfastops.so.2"),
    "mindspore-ascend": (
        "exception",
        "graph_runner.cc:210",
        "Run graph failed! EZ9999: The gather index is out of range.",
    ),
    "mindspore-ascend-peer": ("peer_lost", "graph_runner.cc:210", "EI0002"),
    "mindspore-call-stack": ("cuda_illegal_access", "spgemm_gpu_kernel.cc:210", "Number: 700"),
    "mindspore-framework-message": ("exception", "rank_table.cc:95", "table has no entry"),
    "mpi-handler": ("signal", "ring::Reducer::Add", "SIGSEGV"),
    "mpi-handler-host-only": ("signal", "ring::Share::Of", "SIGFPE"),
    "mpi-merged": ("signal", "paddle::simd::batchAddTo", "SIGILL"),
    "nan-loss": ("nan", None, "step 12 loss nan"),
    "nccl-out-of-memory": ("cuda_out_of_memory", "train.py:31", "'out of memory'"),
    "nccl-watchdog": (
        "peer_lost",
        "c10d::ProcessGroupNCCL::WorkNCCL::checkTimeout",
        "c10::DistBackendError: [PG 0",
    ),
    "notebook": ("exception", "pack.py:9", "TypeError: unsupported operand"),
    "notebook-copied": ("exception", "tower.py:12", "ValueError: the towers differ in width"),
    "paddle-launch-child-killed": ("signal", None, "SIGKILL"),
    "paddle1-launch-abort": ("exit", None, "rank=[1]"),
    "paddle1-summary": ("exception", "reshape_op.cc:190", "no multiple of the shape's"),
    "paddle2-dataset-error": ("exception", "binary.cc:410", "InvalidArgumentError: The label"),
    "paddle2-device-assert": ("cuda_error", "embedding_kernel.cu:41", "`id < N`"),
    "paddle2-error-then-segfault": ("exception", "common_shape.h:86", "InvalidArgumentError: The"),
    "paddle2-out-of-memory": ("cuda_out_of_memory", "cuda_allocator.cc:86", "error on GPU 0"),
    "paddle2-segfault": ("signal", "paddle::distributed::MemorySparseTable::Pull", "SIGSEGV"),
    "paddle2-sigterm": ("signal", None, "SIGTERM"),
    "pip-build": ("build_error", "ops.c:12", "'rows' undeclared"),
    "pip-no-version": ("build_error", None, "paddlepaddle==9.9"),
    "pytest-conftest": ("load_error", "ops.py:2", "undefined symbol: ring_sum"),
    "pytest-worker-crash": (
        "test_failed",
        None,
        "tests/test_ring.py::test_sum failed: its worker crashed",
    ),
    "ray-guesses": ("exception", "drive.py:12", "ActorDiedError"),
    "rich-box": (
        "exception",
        "vocabulary.py:17",
        "LookupError: the vocabulary has no entry for the padding token of this model",
    ),
    "rust-panic": ("check_failed", "vocab.rs:40", "index out of bounds"),
    "sanitizer": ("check_failed", "ps::Table::Pull", "heap-buffer-overflow"),
    "shell-signal": ("signal", None, "SIGILL"),
    "slurm-memory-limit": ("out_of_memory", None, "exceeded memory limit"),
    "slurm-oom-then-teardown": ("out_of_memory", None, "oom_kill"),
    "slurm-task-signal": ("signal", None, "SIGILL"),
    "tensorflow-fatal": ("check_failed", "tensor_shape.cc:45", "NDIMS == dims()"),
    "tensorflow-graph": ("exception", "train.py:25", "is not in [0, 512)"),
    "tensorflow-graph-without-node": (
        "exception",
        "execute.py:53",
        "labels and scores differ in length",
    ),
    "tensorflow-out-of-memory": ("cuda_out_of_memory", "train.py:25", "OOM when allocating"),
    "tensorpipe-eof": ("peer_lost", "train.py:28", "RuntimeError: eof"),
    "torch-dataloader": ("exception", "data.py:15", "KeyError: 'label'"),
    "torch-device-assert": ("cuda_error", "Indexing.cu:1289", "srcIndex < srcSelectDimSize"),
    "torch-illegal-access": ("cuda_illegal_access", "train.py:77", "RuntimeError: CUDA error"),
    "torch-invalid-device": ("cuda_error", "train.py:9", "invalid device ordinal"),
    "torch-merged-echo-first": ("exception", "train.py:55", "ZeroDivisionError"),
    "torch-out-of-memory-after-bar": ("cuda_out_of_memory", "train.py:51", "CUDA out of memory"),
    "torch-rpc-remote-error": ("exception", "table.py:21", "KeyError: 'row'"),
    "torch-small-shm": ("signal", None, "shared memory"),
    "torch-spawn": ("exception", "train.py:33", "ValueError: the shard is empty"),
    "torch-spawn-bare-signal": ("signal", None, "SIGFPE"),
    "torchrun-child-killed": ("signal", None, "SIGKILL"),
    "ucx-handler": ("signal", "ring::Buffer::Fill", "SIGBUS"),
}

PUBLIC = {
    "logs/paddle1-pserver-segfault": (
        "signal",
        "paddle::operators::ListenAndServOp::RunAsyncLoop",
        "SIGSEGV",
    ),
    "logs/paddle2-error-then-segfault": ("exception", "multiary.cc:3539", "InvalidArgumentError"),
    "logs/paddle2-port-taken": ("address_in_use", "server.cpp:1005", "Fail to listen"),
    "logs/paddle2-pserver-lost-trainer": ("peer_lost", "input_messenger.cpp:362", "reset"),
    "logs/paddle2-pserver-segfault": (
        "signal",
        "paddle::distributed::BrpcPsServer::Start",
        "SIGSEGV",
    ),
    "logs/paddle2-pserver-sigterm": (
        "signal",
        "paddle::distributed::BrpcPsServer::Start",
        "SIGTERM",
    ),
    "logs/paddle2-sparse-check": ("check_failed", "fleet.cc:672", "g_tensor->numel()"),
    "logs/paddle2-trainer-lost-pserver": ("peer_lost", "input_messenger.cpp:362", "reset"),
    "logs/paddle3-no-pserver-support": ("exception", "the_one_ps.py:1023", "DistFleetWrapper"),
    "logs/torch-trainer-lost-pserver": ("peer_lost", "api.py:842", "eof"),
    "seeds/000": ("cuda_illegal_access", "hl_cuda_device.cc:565", "(0 vs. 77)"),
    "seeds/001": ("cuda_illegal_access", "device_context.cc:162", "EnforceNotMet"),
    "seeds/002": ("signal", "paddle::memory::detail::MetadataCache::load", "SIGSEGV"),
    "seeds/003": ("check_failed", "fleet.cc:680", "g_tensor->numel()"),
    "seeds/004": ("cuda_illegal_access", "sparse_matrix_sparse_matmul_gpu_kernel.cc:439", "700"),
}


def public(name):
    if not SHARED.is_dir():
        pytest.skip("the folder of real logs, ../shared, is absent")
    return next(SHARED.glob(f"{name}*"))


def check(failure, reading):
    if reading is None:
        assert failure is None
        return
    kind, location, words = reading
    assert (failure.kind, failure.location) == (kind, location)
    assert words in failure.message
    assert failure.secondary == (kind == "peer_lost" or words == "SIGTERM")


@pytest.mark.parametrize("log", sorted(LOGS.iterdir()), ids=lambda path: path.stem)
def test_form(log):
    check(diagnose([log]).failure, READINGS[log.stem])


@pytest.mark.parametrize("name", [name for name, reading in READINGS.items() if reading])
def test_a_launchers_exit_status_does_not_change_the_reading(name):
    log = LOGS / f"{name}.log"
    assert read_log(log, exit_code=1).signature == read_log(log).signature


def test_different_errors_have_different_signatures():
    failures = [read_log(log) for log in LOGS.iterdir()]
    # Running out of memory is one failure, and a bare signal is known by its name alone.
    placed = [f for f in failures if f and f.location and not f.kind.endswith("out_of_memory")]
    assert len({failure.signature for failure in placed}) == len(placed)


@pytest.mark.parametrize("name", PUBLIC)
def test_real_log(name):
    check(diagnose([public(name)]).failure, PUBLIC[name])


@pytest.mark.parametrize(
    ("name", "frame", "advice"),
    [
        ("seeds/000", "hl_matrix_csr_mul_dense", "embedding on the CPU"),
        ("seeds/001", "WhileGradOp::RunImpl", "bireme bisect --good"),
        ("seeds/002", "BuddyAllocator::SplitToAlloc", "bireme sweep"),
        ("seeds/003", "PushSparseFromTensorAsync", "lod_level=1"),
        ("seeds/004", "SyncData", "bireme bisect --over"),
    ],
)
def test_real_reports_get_a_stack_and_a_next_step(name, frame, advice):
    diagnosis = diagnose([public(name)])
    assert frame in " ".join(diagnosis.failure.stack[:3])
    assert advice in diagnosis.advice


def test_the_error_that_a_fix_uncovered_is_another_bug(tmp_path):
    from bireme_jobs.failures.signature import similar

    before, marker, after = public("seeds/002").read_text().partition("After merged")
    (tmp_path / "a").write_text(before)
    (tmp_path / "b").write_text(marker + after)
    crash, enforce = read_log(tmp_path / "a"), read_log(tmp_path / "b")
    assert (crash.signal, enforce.location) == ("SIGSEGV", "sgd_op.cc:36")
    assert crash.signature != enforce.signature
    assert not similar(crash, enforce)


def test_one_check_in_two_releases_has_one_signature():
    old, new = read_log(public("seeds/003")), read_log(public("logs/paddle2-sparse-check"))
    assert old.location != new.location
    assert old.signature == new.signature


@pytest.mark.parametrize(
    ("name", "stack"),
    [
        ("glog-check", ["ShardTable::Push", "PushKernel<>::Compute"]),
        ("glog-interleaved", ["hl_stream_synchronize", "mul_csc", "GpuMatrix::mul"]),
        ("paddle2-segfault", ["MemorySparseTable::Pull", "BrpcPsService::PullSparse"]),
        ("paddle1-summary", ["ValidateShape", "OperatorBase::Run", "(net.py:30)"]),
        ("paddle2-out-of-memory", ["AllocateImpl", "Alloc<>", "matmul_ad_func", "(train.py:61)"]),
        ("cut-off", ["main (train.py:61)", "<module> (train.py:70)"]),
    ],
)
def test_stacks_are_newest_first_and_free_of_noise(name, stack):
    frames = read_log(LOGS / f"{name}.log").stack
    assert len(frames) == len(stack)
    assert all(frame.endswith(end) for frame, end in zip(frames, stack, strict=True))


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_Z6kernelPfi", "kernel"),
        ("_ZL6helperv", "helper"),
        ("_ZN2ps5TableC2Ev", "ps::Table::Table"),
        ("_ZN2ps5TableIfED1Ev", "ps::Table<>::~Table"),
        ("_ZNK2ps4FuncILi3ESt6vectorIiSaIiEEEclEv", "ps::Func<>::operator()"),
        ("_ZN2ps12_GLOBAL__N_14pullB5cxx11Ev", "ps::pull"),
        ("_ZZN2ps3runEvENKUlvE_clEv", "ps::run"),
        ("_ZN2ps5Table40cut_short_her", "ps::Table::cut_short_her"),
        ("void ps::Run<std::map<int, void (*)(int)> >(int) const + 12", "ps::Run<>"),
        ("ps::(anonymous namespace)::Log::operator<<(long)", "ps::Log::operator<<"),
        ("main /src/a.c:12", "main"),
    ],
)
def test_symbols_are_demangled_and_folded(symbol, name):
    assert fold(symbol) == name


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("GPUassert: an illegal memory access was encountered kernel.cu 42", "cuda_illegal_access"),
        ("CUDA out of memory. Tried to allocate 2 GiB", "cuda_out_of_memory"),
        ("CUDA error at k.cu:12 code=2(cudaErrorMemoryAllocation)", "cuda_out_of_memory"),
        ("[1234.5] Out of memory: Killed process 4410 (python) total-vm:1000kB", "out_of_memory"),
        ("[1234.5] python[4410]: segfault at 0 ip 7f00 sp 7f10 error 4 in libx.so", "signal"),
        ("Bus error (core dumped)", "signal"),
        ("NaN detected in the loss", "nan"),
        ("./ps: error while loading shared libraries: libx.so: cannot open", "load_error"),
        ("a:12:13 [0] NCCL WARN socketProgress: Connection closed by remote peer b", "peer_lost"),
        ("F0101 00:00:00.000001 1 grpc_client.cc:9] SendRPC failed, error_code:14", "peer_lost"),
        ("a:12:13 [0] NCCL INFO plugin error: cannot open shared object file", None),
        ("Segmentation fault handler installed", None),
        ("Aborted batches: 0", None),
        ("Check failed: 0", None),
    ],
)
def test_one_line(line, kind):
    failure = read_log(io.BytesIO(line.encode()))
    assert (failure and failure.kind) == kind


@pytest.mark.parametrize(
    ("then", "survived"),
    [
        ("step 5 loss 0.3", True),
        ("Retrying in 2 s", True),
        ("\n".join(f"read {n} records" for n in range(9)), True),
        ("\n".join(f"{n}: loss 0.3" for n in range(30)), True),
        ("Training stopped at step 400", False),
        ("Saving checkpoint of step 400", False),
        ("wandb: epoch 3\nwandb: loss 0.3", False),
        (" 45%|####  | 45/100 [00:05<00:06, 9.0it/s]", False),
        ("tracker.py:254: UserWarning: 1 leaked semaphore\n  warnings.warn(text)", False),
    ],
)
@pytest.mark.parametrize("exit_code", [1, None])
def test_what_follows_a_traceback(then, survived, exit_code):
    log = (LOGS / "disk-full.log").read_bytes() + then.encode()
    failure = read_log(io.BytesIO(log), exit_code=exit_code)
    assert (failure is None or failure.kind == "exit") == survived


def test_guesses_in_boilerplate_are_not_taken_for_findings():
    ray = read_log(LOGS / "ray-guesses.log")
    assert ray.signal is None
    assert "OOM" not in ray.message
    assert "assert" not in read_log(LOGS / "torch-invalid-device.log").message


def test_a_bar_that_runs_into_the_traceback_is_the_last_step():
    step = diagnose([LOGS / "torch-out-of-memory-after-bar.log"]).last_step
    assert step.endswith("60/500 [00:31<03:50,  1.91it/s]")


def test_every_kind_is_documented():
    documented = set(re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/failures.md").read_text(), re.M))
    assert {reading[0] for reading in READINGS.values() if reading} <= documented


def test_a_peer_lost_after_the_end_still_explains_a_failed_exit():
    assert read_log(LOGS / "healthy-peers-leave.log", exit_code=1).kind == "peer_lost"


def test_the_end_of_an_epoch_is_not_the_end_of_training():
    log = (LOGS / "healthy-peers-leave.log").read_bytes().replace(b"Training", b"epoch 2 training")
    assert read_log(io.BytesIO(log)).kind == "peer_lost"


def test_ucx_frames_with_debug_symbols():
    frame = b" 3 0x000000000000a1b2 ring::Reducer::Run()  /src/ring.cc:40\n====="
    log = (LOGS / "ucx-handler.log").read_bytes().replace(b"=" * 33, frame)
    assert read_log(io.BytesIO(log)).stack == ("ring::Buffer::Fill", "ring::Reducer::Run")
