"""PyTorch: what torchrun gives, and a second rendezvous for RPC.

Only trainers are in the process group, so that a collective never waits for a server. The RPC
group has everyone: the trainers under their own ranks, then the services.
"""

from collections.abc import Iterator

from bireme_jobs.frameworks.base import (
    Adapter,
    Layout,
    Seat,
    Variables,
    places,
    service_roles,
    trainer_roles,
)
from bireme_jobs.spec import JobSpec


class Torch(Adapter):
    services_end_by_themselves = True
    shows_peers_gpus = True

    def spare_ports(self, job: JobSpec) -> int:
        return 2

    def variables(self, layout: Layout) -> Iterator[tuple[Seat, Variables]]:
        job = layout.job
        trainers, services = layout.of(trainer_roles(job)), layout.of(service_roles(job))
        first = trainers[0]
        rpc = {
            "BIREME_RPC_ADDR": first.host,
            "BIREME_RPC_PORT": str(layout.spare_port(first, 1)),
            "BIREME_RPC_WORLD_SIZE": str(len(trainers) + len(services)),
        }
        group = {
            "MASTER_ADDR": first.host,
            "MASTER_PORT": str(layout.spare_port(first)),
            "WORLD_SIZE": str(len(trainers)),
            "TORCHELASTIC_RUN_ID": job.name,
            "TORCHELASTIC_RESTART_COUNT": str(layout.attempt),
            "TORCHELASTIC_MAX_RESTARTS": str(job.max_restarts),
            # There is no agent, so rank 0 must open the store.
            "TORCHELASTIC_USE_AGENT_STORE": "False",
        }
        for seat, place in places(trainers):
            ranks = {
                "RANK": str(place.rank),
                "LOCAL_WORLD_SIZE": str(place.local_size),
                "GROUP_RANK": str(place.node_rank),
                "GROUP_WORLD_SIZE": str(place.nodes),
            }
            yield seat, rpc | group | ranks | _own(layout, seat, place.rank, place.local_rank)
        for seat, place in places(services):
            yield seat, rpc | _own(layout, seat, len(trainers) + place.rank, place.local_rank)

    def defaults(self, layout: Layout, seat: Seat) -> Variables:
        return {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}


def _own(layout: Layout, seat: Seat, rpc_rank: int, local_rank: int) -> Variables:
    if seat.gpus:
        # Scripts pass LOCAL_RANK to torch.cuda.set_device.
        local_rank = layout.visible[seat].index(seat.gpus[0])
    variables = {
        "LOCAL_RANK": str(local_rank),
        "ROLE_NAME": seat.role,
        "ROLE_RANK": str(seat.index),
        "ROLE_WORLD_SIZE": str(len(layout.seats[seat.role])),
        "BIREME_RPC_RANK": str(rpc_rank),
    }
    # Otherwise they go by the host's name, which peers may not be able to reach.
    if interface := layout.grants[seat.node].interface:
        variables |= {"GLOO_SOCKET_IFNAME": interface, "TP_SOCKET_IFNAME": interface}
    return variables


ADAPTER = Torch()
