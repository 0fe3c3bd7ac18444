from pathlib import Path

import pytest

from bireme_jobs.errors import InputError
from bireme_jobs.jobfile.loader import from_document, with_overrides
from bireme_jobs.plain import from_plain, to_plain
from bireme_jobs.spec import JobSpec


def asking(custom):
    role = {"command": "x", "resources": {"custom": custom}}
    return from_document({"roles": {"a": role}}, Path("/"))


def test_custom_resources_are_read_set_and_stored():
    job = with_overrides(asking({"TPU": 4}), ["roles.a.resources.custom.example.com/fpga=0.5"])
    assert job.roles["a"].resources.custom == {"TPU": 4, "example.com/fpga": 0.5}
    stored = from_plain(JobSpec, to_plain(job))
    assert {stored.roles["a"].resources} == {job.roles["a"].resources}


@pytest.mark.parametrize(
    ("custom", "said"),
    [
        ({"CPU": 1}, "Write cpus"),
        ({"gpu": 1}, "Write gpus"),
        ({"memory": 1}, "Write memory"),
        ({"accelerator_type:A100": 1}, "Write gpu_type"),
        ({"bundle": 1}, "its own use"),
        ({"TPU": 1.5}, "Ask for 1 or 2"),
        ({"TPU": -1}, "must be 0, or from"),
        ({"TPU": 0.00001}, "must be 0, or from"),
    ],
)
def test_what_ray_would_not_take_is_refused(custom, said):
    with pytest.raises(InputError) as caught:
        asking(custom)
    assert said in f"{caught.value.message} {caught.value.hint}"
