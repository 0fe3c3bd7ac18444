import pytest
from ray._private.accelerators import NvidiaGPUAcceleratorManager

from bireme_launcher.cluster.local.gpus import type_names
from bireme_launcher.cluster.local.machine import Machine
from bireme_launcher.node.gpu_usage import Device
from support.cli import write_job

# NVML's name, then Ray 2.61's, Ray 2.10's and that of Bireme's first release, where they differ.
NAMES = {
    "NVIDIA A100-SXM4-80GB": "A100",
    "NVIDIA H100 80GB HBM3": "H100",
    "NVIDIA GH200 480GB": "GH200",
    "NVIDIA A10G": "A10G",
    "NVIDIA L40S": "L40S",
    "Tesla V100-SXM2-16GB": "V100",
    "Tesla T4": "T4",
    "Tesla K40m": "K40 K40m",
    "GRID A100D-40C": "A100D",
    "NVIDIA RTX A6000": "RTX-A6000 RTX",
    "NVIDIA RTX 6000 Ada Generation": "RTX-6000 RTX",
    "NVIDIA RTX PRO 6000 Blackwell Server Edition": "RTX-PRO-6000 RTX",
    "Quadro RTX 8000": "RTX-8000 RTX",
    "GeForce GTX 1080 Ti": "GTX-1080 GTX",
    "NVIDIA GeForce RTX 4090": "GeForce-RTX-4090 G GeForce",
    "NVIDIA TITAN V": "TITAN-V TITAN",
    "NVIDIA TITAN Xp": "TITAN-Xp TITAN",
    "Orin": "Orin",
}


@pytest.mark.parametrize(("product", "names"), NAMES.items())
def test_a_gpu_answers_to_the_installed_rays_name_and_to_earlier_ones(product, names):
    assert type_names(product) == tuple(names.split())
    assert NvidiaGPUAcceleratorManager._gpu_name_to_accelerator_type(product) in (
        *type_names(product),
        None,
    )


def test_the_first_gpu_gives_the_machine_its_type():
    devices = (Device("0", "GPU-a", "Tesla T4"), Device("1", "GPU-b", "NVIDIA A10G"))
    assert Machine(1, 1, ("0", "1"), devices).node(None).gpu_types == ("T4",)
    assert Machine(1, 1, (), devices).node(None).gpu_types == ()


def test_a_run_and_a_dry_run_take_the_same_names(fresh_bireme, tmp_path, nvml_library):
    nvml_library.with_name("state").write_text("gpu GPU-aa11 NVIDIA_GeForce_RTX_4090 0\n")
    fresh_bireme.env["LD_LIBRARY_PATH"] = str(nvml_library.parent)

    def job(name):
        role = {"command": "true", "resources": {"gpus": 1, "gpu_type": name}}
        return write_job(tmp_path, {"roles": {"t": role}})

    # No cluster is up yet, so this does not ask Ray.
    fresh_bireme("run", job("GeForce-RTX-4090"), "--dry-run", code=0)
    for name in ("GeForce-RTX-4090", "G"):
        fresh_bireme.run(job(name))
    assert "gpu_type=GeForce-RTX-4090" in fresh_bireme("run", job("A100")).output
