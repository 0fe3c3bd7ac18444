import re

import pytest
import typer
from typer.testing import CliRunner

from bireme.main import app


def commands(command, words=()):
    yield pytest.param(command, words, id=" ".join(("bireme", *words)))
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, (*words, name))


@pytest.mark.parametrize(("command", "words"), [*commands(typer.main.get_command(app))])
def test_help_names_each_value_and_shows_no_python_type(command, words):
    shown = CliRunner().invoke(app, [*words, "--help"], env={"COLUMNS": "200"})
    assert shown.exit_code == 0
    assert re.findall(r"<[a-z][^>]*>", shown.output) == []
    valued = [p for p in command.params if not getattr(p, "is_flag", False)]
    assert [parameter.name for parameter in valued if not parameter.metavar] == []
