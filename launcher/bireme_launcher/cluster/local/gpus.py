"""What the local cluster's GPUs are called, and which of them each job gets.

Ray counts GPUs but cannot be told which to give, and each caller may be allowed different ones.
"""

import itertools
import math
import re
from collections.abc import Mapping, Sequence

from bireme_jobs.scheduling.shares import WHOLE, steps


def type_names(product: str) -> tuple[str, ...]:
    """Each `gpu_type` that means the GPU with this name in NVML, the newest Ray's first.

    Ray's names have changed, and a job file may have been written for any cluster.
    """
    words = product.split()[1:]
    # Each word's leading capitals and digits: "A100" for "A100-SXM4-80GB", "G" for "GeForce".
    heads = [re.split("[^A-Z0-9]", word)[0] for word in words]
    series = list(itertools.takewhile(re.compile("[A-Z]+").fullmatch, words))
    model = "".join(heads[len(series) : len(series) + 1])
    newest = "-".join([*series, model])
    if len(newest) < 2 or not re.search("[0-9]", model):
        newest = "-".join(product.removeprefix("NVIDIA ").split())
    # Older Rays stop at the first head, and Bireme's first release at the first word.
    older = [*heads[:1], *(word.partition("-")[0] for word in words[:1])]
    return tuple(dict.fromkeys(filter(None, [newest, *older])))


class GpuLedger:
    def __init__(self, ids: Sequence[str], uuids: Mapping[str, str]) -> None:
        """`uuids` maps an id to the GPU's UUID, where there is real hardware."""
        self._free = dict.fromkeys(ids, WHOLE)
        self._uuids = uuids

    def allowed(self, visible: str | None) -> dict[str, str]:
        """Our id to the caller's spelling, for each GPU in its CUDA_VISIBLE_DEVICES."""
        if visible is None:
            return {gpu: gpu for gpu in self._free}
        allowed = {}
        for name in (part.strip() for part in visible.split(",")):
            # CUDA reads no further than the first entry that names no device.
            if not (name.isdigit() or name.startswith(("GPU-", "MIG-"))):
                break
            for gpu in self._free:
                if gpu == name or (
                    not name.isdigit() and self._uuids.get(gpu, "").startswith(name)
                ):
                    allowed[gpu] = name
        return allowed

    def free(self, visible: str | None) -> float:
        """Parts of different GPUs are of no use together, so only the largest counts."""
        left = [self._free[gpu] for gpu in self.allowed(visible)]
        return left.count(WHOLE) + max((part for part in left if part < WHOLE), default=0) / WHOLE

    def take(self, amount: float, visible: str | None) -> dict[str, str] | None:
        """None if that much is not free."""
        share, count = min(steps(amount), WHOLE), math.ceil(amount)
        allowed = self.allowed(visible)
        # A fraction goes to the fullest GPU that has room, to keep others whole.
        fitting = sorted((g for g in allowed if self._free[g] >= share), key=self._free.__getitem__)
        if len(fitting) < count:
            return None
        for gpu in fitting[:count]:
            self._free[gpu] -= share
        return {gpu: allowed[gpu] for gpu in fitting[:count]}

    def give_back(self, amount: float, gpus: Sequence[str]) -> None:
        for gpu in gpus:
            self._free[gpu] += min(steps(amount), WHOLE)
