"""Two ways to run PyTorch code across devices with no GPU. In both, `meta` plays the GPU.

Fake tensors are PyTorch's own check that operands share a device, but hold no numbers. Simulated
tensors compute on the CPU while refusing mixed operands, so results can be compared.
"""

import contextlib
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map_only

from bireme_worker._torch import Torch

aten = torch.ops.aten
CPU = torch.device("cpu")
GPU = torch.device("meta")


def stand_in_gpus(count, device):
    return mock.patch.multiple(
        Torch,
        gpu_count=lambda _: count,
        make_current=mock.Mock(),
        device=lambda _, number: CPU if number is None else device(number),
    )


@contextlib.contextmanager
def fake_gpu():
    with stand_in_gpus(1, lambda _: GPU), FakeTensorMode():
        yield


def gpu(number):
    return torch.device("meta", number)


@contextlib.contextmanager
def simulated_gpus(count=1):
    """Yields the list of copies between devices, as (source, target, shape)."""
    with stand_in_gpus(count, gpu), _Simulator() as simulator:
        yield simulator.copies


class _OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, numbers, device):
        self = torch.Tensor._make_wrapper_subclass(
            cls,
            numbers.shape,
            strides=numbers.stride(),
            storage_offset=numbers.storage_offset(),
            dtype=numbers.dtype,
            device=device,
        )
        self.numbers = numbers
        return self

    def __repr__(self):
        return f"{self.numbers!r} on {self.device}"

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _Simulator().__torch_dispatch__(func, types, args, kwargs)


class _Simulator(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.copies = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [t for t in tree_flatten((args, kwargs))[0] if isinstance(t, torch.Tensor)]
        # As with CUDA, a number on the CPU goes with anything.
        devices = {t.device for t in tensors if t.dim() or t.device != CPU}
        lengths_on_host = func is aten._pack_padded_sequence.default
        if lengths_on_host and args[1].device != CPU:
            raise RuntimeError("lengths must be on the CPU")
        if func is aten.copy_.default or lengths_on_host:
            devices = {args[0].device}
        if len(devices) > 1:
            raise RuntimeError(f"{func}: operands on different devices, {devices}")
        source = devices.pop() if devices else CPU
        target = kwargs.get("device") or source
        if func is aten._to_copy.default and target != source:
            self.copies.append((source, target, tuple(args[0].shape)))
        if "device" in kwargs:
            kwargs["device"] = CPU

        inner_args, inner_kwargs = tree_map_only(_OnGpu, lambda t: t.numbers, (args, kwargs))
        result = func(*inner_args, **inner_kwargs)
        if func is aten._to_copy.default and kwargs.get("non_blocking") and target == CPU != source:
            # As with a busy GPU, the numbers have not arrived when the CPU reads them.
            result = torch.full_like(result, 7)
        if isinstance(result, torch.Tensor) and func._schema.is_mutable:
            return kwargs.get("out", args[0])
        if target == CPU:
            return result
        if lengths_on_host:
            return _OnGpu(result[0], target), result[1]
        return tree_map_only(torch.Tensor, lambda t: _OnGpu(t, target), result)
