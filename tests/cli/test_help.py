"""Help, the version and shell completion."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from fleetpack._core import __version__
from fleetpack.cli.app import app
from tests.support.commands import run

COMMANDS = typer.main.get_command(app).commands
SHELL_BLOCK = re.compile(r"```sh\n(.*?)```", re.DOTALL)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_s_help_has_an_example_whose_options_exist(name):
    examples = run(name, "--help").stdout.partition("Example:")[2]
    lines = re.findall(rf"^ +fleetpack {name}\b(.*)", examples, re.MULTILINE)
    assert lines
    for line in lines:
        COMMANDS[name].make_context(name, shlex.split(line))  # parses, and runs nothing


@pytest.mark.parametrize("page", ["adopting.md", "operations.md"])
def test_the_commands_in_the_operator_s_docs_parse(page):
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    lines = re.findall(r"^fleetpack (\w+)(.*)", "".join(SHELL_BLOCK.findall(text)), re.MULTILINE)
    assert lines
    for name, line in lines:
        words = shlex.split(line, comments=True)
        COMMANDS[name].make_context(name, [*words])
        if name == "install" and "--print" not in words:
            run("install", "--print", "--no-crds", "--repo", "fleet.git", *words)


def test_the_version_is_printed():
    assert run("--version").stdout == f"fleetpack {__version__}\n"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("rec", ["reconcile"]),
        ("reconcile --metrics-", ["--metrics-address", "--metrics-file"]),
        ("install --step e", ["evict"]),
    ],
)
def test_bash_completes_commands_options_and_values(typed, offered):
    script = f"""
        source <(_FLEETPACK_COMPLETE=source_bash fleetpack)
        COMP_WORDS=(fleetpack {typed}); COMP_CWORD={len(typed.split())}
        _fleetpack_completion fleetpack; echo "${{COMPREPLY[@]}}"
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        ["bash", "-c", script], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert result.stdout.split() == offered, result.stderr
