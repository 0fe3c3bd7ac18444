from pathlib import Path
from typing import get_args

import pytest

from bireme_jobs import frameworks
from bireme_jobs.errors import InputError
from bireme_jobs.frameworks.base import Adapter
from bireme_jobs.jobfile.loader import from_document, with_overrides
from bireme_jobs.spec import Framework, JobSpec


def test_each_name_has_a_module_and_each_module_a_name():
    modules = {path.stem for path in Path(frameworks.__file__).parent.glob("*.py")}
    adapters = [frameworks.adapter(JobSpec("job", {}, "/", name)) for name in get_args(Framework)]
    assert all(isinstance(adapter, Adapter) for adapter in adapters)
    used = [type(adapter).__module__.rpartition(".")[2] for adapter in adapters]
    assert sorted(used) == sorted(modules - {"__init__", "base"})


def test_a_fault_is_put_down_to_the_framework_that_was_just_set():
    job = from_document({"roles": {"chief": {"command": "x", "replicas": 2}}}, Path())
    with pytest.raises(InputError, match=r"^--set framework=tensorflow: .* only one chief"):
        with_overrides(job, ["framework=tensorflow"])
