import importlib
import subprocess
import sys
from pathlib import Path

import pytest

from miotriage.cli.dispatch import COMMANDS, dispatch_command
from miotriage.cli.options import Parser, create_request
from miotriage.commands.bisect import BisectRequest
from miotriage.commands.compare import CompareRequest
from miotriage.commands.explore import ExploreRequest
from miotriage.commands.inputs import InputSelection
from miotriage.commands.requests import ExecutionOptions
from miotriage.commands.run import RunRequest
from miotriage.errors import UsageError
from miotriage.results.settings import Settings


def parse_request(request_type, line):
    command, *argv = line.split()
    parser = Parser(command)
    importlib.import_module(f"miotriage.cli.{command}").add_arguments(parser)
    return create_request(request_type, parser.parse_arguments(argv))


def test_options_may_repeat_and_stand_between_inputs():
    line = "run a --set N=-1 - --device CPU --seed 1 --set=M=2 b --seed 2 --timeout 0.5 --out o --time --ray auto"
    selection, settings = InputSelection(["a", "-", "b"], variables=["N=-1", "M=2"]), Settings("cpu", 0.5, seed=2)
    options = ExecutionOptions(selection, settings, output_directory=Path("o"))
    assert parse_request(RunRequest, line) == RunRequest(options, time=True, ray_address="auto")


def test_defaults():
    bisect, explore = parse_request(BisectRequest, "bisect a"), parse_request(ExploreRequest, "explore a")
    assert (bisect.budget_seconds, bisect.max_faults, bisect.infer_rules) == (60, 12, True)
    assert (explore.budget_seconds, explore.max_faults, explore.bisect) == (30, 12, True)
    compare = parse_request(CompareRequest, "compare --old a --new b")
    assert (compare.options.selection.inputs, compare.seed, compare.tolerance, compare.time) == (None, None, None, True)
    assert bisect.options.settings == compare.options.settings == Settings()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rn smoke", "no such command: 'rn'; did you mean run?"),
        ("run smoke --resum", "unexpected argument '--resum' (did you mean --resume?)"),
        ("run smoke --seed 1.5", "--seed: invalid int value"),
        ("run smoke --tolerance 0", "--tolerance must be a number above 0"),
        ("run", "required: INPUT"),
        ("compare --old direct", "required: --new"),
        ("explore smoke --count 0", "--count must be a number above 0"),
        ("explore smoke --max-faults 0", "--max-faults must be a number above 0"),
        ("bisect smoke --max-faults -1", "must be at least 0"),
        ("parse smoke --to csv", "invalid choice: 'csv'"),
    ],
)
def test_usage_error_names_the_argument(line, message):
    with pytest.raises(UsageError) as raised:
        dispatch_command(line.split())
    assert message in str(raised.value)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_of_each_command(command, capsys):
    with pytest.raises(SystemExit) as raised:
        dispatch_command([command, "--help"])
    assert raised.value.code == 0
    assert f"miotriage {command}" in capsys.readouterr().out
    assert (dispatch_command(["--help"]), dispatch_command([])) == (0, 2)
    assert all(f"\n  {command} " in stream for stream in capsys.readouterr())


def test_no_command_imports_numpy_before_its_workers_start():
    modules = ", ".join(f"miotriage.cli.{command}" for command in COMMANDS)
    script = f"import sys, miotriage.api, {modules}; sys.exit('numpy' in sys.modules)"
    assert subprocess.call([sys.executable, "-c", script], cwd=Path(__file__).parents[2]) == 0
