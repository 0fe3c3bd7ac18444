"""No value of a flag is dropped unseen."""

import pytest
from typer.testing import CliRunner

import bireme
from bireme.main import app
from bireme_bisect.bisection.options import OPTIONS
from bireme_jobs.errors import InputError

SINGLE = [o for o in OPTIONS.values() if not o.several and o.kind != "switch" and o.name != "over"]


def test_a_second_over_is_refused():
    error = CliRunner().invoke(app, ["bisect", "--over", "a=1..2", "--over=b=1..2"]).exception
    assert isinstance(error, InputError)
    assert "--over is given 2 times (a=1..2, b=1..2)" in error.message
    with pytest.raises(InputError, match="--over takes one value"):
        bireme.bisect(command="true", over=["a=1..2", "b=1..2"])


@pytest.mark.parametrize("option", SINGLE, ids=lambda option: option.name)
def test_any_other_flag_warns_of_the_value_that_it_drops(option):
    def said(*values):
        words = [word for value in values for word in (option.long, value)]
        return CliRunner().invoke(app, ["bisect", *words]).output

    assert f"warning: {option.flag} takes one value: 2" in said("1", "2")
    assert "warning" not in said("2", "2")
