"""Who runs where, with which GPUs, ports and variables."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bireme_jobs.spec import Command


@dataclass(frozen=True)
class Amounts:
    cpus: float = 0.0
    gpus: float = 0.0
    memory: int = 0
    # Ray's custom resources, by name. Left out of the hash, since a dict has none.
    custom: Mapping[str, float] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Node:
    """A node of the cluster, as Ray reports it."""

    id: str
    host: str
    total: Amounts
    free: Amounts
    gpu_types: tuple[str, ...] = ()


@dataclass(frozen=True)
class NodeType:
    """A kind of node that an autoscaler can start, as far as its configuration describes it."""

    name: str
    total: Amounts
    gpu_types: tuple[str, ...]
    most: int


@dataclass(frozen=True)
class Autoscaler:
    """What is known of a cluster's autoscaler, and what it is doing now."""

    # With the head, if jobs may run there. None where Ray does not tell, as under KubeRay.
    node_types: tuple[NodeType, ...] | None = None
    # Of all those types together.
    most: int = 0
    # It changes each time that the autoscaler has looked at the cluster.
    round: float = 0
    # Nodes that are on their way, for whatever job.
    starting: int = 0
    # Why a node could not be started, if that has just happened.
    failure: str | None = None
    # The placement groups that it says it cannot provide for. Only its second version says so.
    declined: tuple[str, ...] = ()


@dataclass(frozen=True)
class Bundle:
    """The replicas that share one node, and what is reserved there for them and for setup."""

    # (role, index)
    replicas: tuple[tuple[str, int], ...]
    amounts: Amounts
    gpu_type: str | None = None


@dataclass(frozen=True)
class Grant:
    """What a node handed out for a bundle."""

    host: str
    # The network interface that has `host`.
    interface: str | None
    # As CUDA_VISIBLE_DEVICES spells them.
    gpus: tuple[str, ...]
    # Consecutive.
    ports: tuple[int, ...]
    # The cores that a replica may use when it names no `cpus`.
    cores: int


@dataclass(frozen=True)
class ReplicaPlan:
    role: str
    index: int
    # The position of its bundle.
    node: int
    host: str
    port: int
    gpus: tuple[str, ...]
    command: Command
    # Ours, the framework's and the job's. These override what the replica inherits.
    env: Mapping[str, str]
    # Set only where the replica inherits no value of its own.
    defaults: Mapping[str, str]

    @property
    def name(self) -> str:
        return f"{self.role}.{self.index}"


@dataclass(frozen=True)
class Plan:
    bundles: tuple[Bundle, ...]
    replicas: tuple[ReplicaPlan, ...]
