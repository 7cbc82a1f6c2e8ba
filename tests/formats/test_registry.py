import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from miotriage.formats.registry import compile_prefilter

LINE_SYNTAX = """
from miotriage.formats.line_reader import LineReader
from miotriage.problems import Case, Gemm

class create_line_reader(LineReader):
    def __init__(self, context):
        self.collector = context.collector

    def read_line(self, number, line):
        read_document(line.partition("CUBE:")[2], number, self.collector)
        return ""

def is_document(head, suffix):
    return suffix == ".cube"

def read_document(text, first_line, collector):
    collector.add_case(Case(Gemm(m=int(text), n=int(text), k=int(text)), collector.source, first_line))

def format_cases(cases):
    return "".join(f"CUBE: {case.problem.m}\\n" for case in cases)
"""
COMMAND_SYNTAX = """
from miotriage.formats.invocation import Invocation
from miotriage.formats.scanner.arguments import ArgumentScanner, CommandParser
from miotriage.problems import Gemm

OPTIONS = ()
PARSER = CommandParser(lambda command: Invocation((Gemm(**dict.fromkeys("mnk", int(command.argv[2]))),)))

def scan_command(text, start):
    if start["token"] == "cube-bench":
        scanner = ArgumentScanner(text, start)
        scanner.take_flag()
        return scanner.create_command(PARSER)

def format_command(problem, options):
    return f"cube-bench --size {problem.m}"
"""
LINE_ROW = 'Format("cube", "cube", ("CUBE:",), suffixes=(".cube",), printer="cube")'
COMMAND_ROW = 'Format("cube", "cube", ("cube-bench",), Phase.COMMAND, program="cube-bench", printer="cube")'
# A new process, because the scanners compile their patterns from FORMATS at import.
SCRIPT = """
import json, sys
from miotriage.formats import syntaxes
from miotriage.formats.registry import FORMATS, Format, Phase
syntaxes.__path__.append(".")
FORMATS.append({row})
from miotriage.formats.printing import format_cases
from miotriage.formats.reading import read_inputs
read_inputs(["It fails:\\ngemm -m 1 -n 1 -k 1"])
loaded = [name for name in ("cube", "pytorch", "tables") if "miotriage.formats.syntaxes." + name in sys.modules]
print(json.dumps([loaded, format_cases(read_inputs(sys.argv[1:]).cases, "cube").splitlines()]))
"""


@pytest.mark.parametrize(
    ("source", "row", "inputs", "expected"),
    [
        (LINE_SYNTAX, LINE_ROW, ["Log:\n[1] CUBE: 4", "one.cube"], ["CUBE: 4", "CUBE: 5"]),
        (
            COMMAND_SYNTAX,
            COMMAND_ROW,
            ["for S in 4 5; do ./bin/cube-bench \\\n --size $S; done"],
            ["cube-bench --size 4", "cube-bench --size 5"],
        ),
    ],
    ids=["lines", "command"],
)
def test_one_module_and_one_row_add_a_lazily_imported_syntax(tmp_path, source, row, inputs, expected):
    (tmp_path / "cube.py").write_text(source)
    (tmp_path / "one.cube").write_text("5")
    output = subprocess.check_output([sys.executable, "-c", SCRIPT.format(row=row), *inputs], cwd=tmp_path)
    assert json.loads(output) == [["tables"], expected]


@given(st.lists(st.text("ab$[\n", min_size=1, max_size=3), min_size=1, max_size=4), st.text("ab$[\n", max_size=12))
def test_prefilter_matches_exactly_the_lines_with_a_trigger(triggers, line):
    assert bool(compile_prefilter([*triggers, ""]).search(line)) == any(trigger in line for trigger in triggers)
