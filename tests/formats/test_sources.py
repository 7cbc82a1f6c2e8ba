import gzip
import io
import subprocess
import sys

import pytest

from miotriage.commands.inputs import select_cases
from miotriage.errors import UsageError
from miotriage.formats import collector
from miotriage.formats.reading import NoProblemsError, read_inputs
from miotriage.formats.scanner import text

COMMAND = "MIOpenDriver conv -n 1 -c 2 -H 3 -W 4 -k 5 -y 1 -x 1 -F 1"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(read_text, encoding, line_end):
    (case,) = read_text(f"Report:{line_end}{COMMAND}{line_end}".encode(encoding)).cases
    assert (case.line, case.problem.input) == (2, (3, 4))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_typography_survives_any_encoding_and_any_chunk_boundary(read_text, encoding):
    line = "\x1b[31m\u201cgröße\u201d\x1b[0m " + COMMAND.replace(" -", "\u00a0\u2013") + "\r\n"
    for shift in range(4):
        reading = read_text((" " * shift + line * 800).encode(encoding))
        assert [(case.weight, case.problem.k) for case in reading.cases] == [(800, 5)]


def test_inputs_of_every_kind_merge_in_order(tmp_path, monkeypatch):
    (tmp_path / "a file -n 1.txt").write_text(f"{COMMAND} -n 2\n{COMMAND}")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(f"{COMMAND} -n 3".encode())))
    cases = read_inputs([COMMAND, "a file -n 1.txt", "-", "resnet50"], base=tmp_path).cases
    assert [(case.source, case.problem.n, case.weight) for case in cases[:4]] == [
        ("<argument>", 1, 2),
        ("a file -n 1.txt", 2, 1),
        ("<stdin>", 3, 1),
        ("resnet50", 256, 1),
    ]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("missing.txt", "no such file"),
        ("my logs/conv list.txt", "no such file"),
        ("bin/MIOpenDriver.log", "no such file"),
        ("x" * 5000, "no such file"),
        ("", "no such file"),
        ("smok", "did you mean smoke"),
        (".", "is a directory"),
    ],
    ids=range(7),
)
def test_missing_input_is_named(tmp_path, argument, message):
    with pytest.raises(UsageError, match=message):
        read_inputs([argument], base=tmp_path)


def test_a_binary_file_is_rejected(tmp_path):
    (tmp_path / "log.gz").write_bytes(gzip.compress(bytes(range(256)), compresslevel=0))
    with pytest.raises(UsageError, match="is not text"):
        read_inputs(["log.gz"], base=tmp_path)


def test_byte_order_mark_selects_utf16_and_all_else_is_utf8(read_text):
    assert len(read_text(f"\ufeff{COMMAND}".encode("utf-16-be")).cases) == 1
    assert len(read_text("\b" * 999 + f"\n{COMMAND}\n").cases) == 1
    assert read_text("{name: d\u00e9j\u00e0, op: gemm, m: 1, n: 1, k: 1}").cases[0].name == "d\u00e9j\u00e0"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32"])
def test_wide_text_without_utf16_byte_order_mark_is_rejected(read_text, encoding):
    with pytest.raises(UsageError, match="save it as UTF-8"):
        read_text(COMMAND.encode(encoding))


def test_utf16_appended_to_utf8_is_rejected(read_text):
    with pytest.raises(UsageError, match="save it as UTF-8"):
        read_text(f"{COMMAND}\n".encode() + f"{COMMAND} -n 2".encode("utf-16-le"))


@pytest.mark.parametrize("content", ["", "404: Not Found", "MIOpenDriver pool -n 1", "conv -n 0", "problems: []"])
@pytest.mark.parametrize("index", [0, 1])
def test_input_without_problems_is_an_error_beside_others(tmp_path, content, index):
    (tmp_path / "empty.txt").write_text(content)
    inputs = [COMMAND]
    inputs.insert(index, "empty.txt")
    with pytest.raises(NoProblemsError, match=rf"input {index + 1} \(empty.txt\) holds no valid"):
        read_inputs(inputs, base=tmp_path)


def test_input_that_only_repeats_another_is_no_error():
    assert [case.weight for case in read_inputs([COMMAND, COMMAND]).cases] == [2]


def test_empty_shard_is_an_error():
    cases = read_inputs([COMMAND, f"{COMMAND} -n 2"]).cases
    assert select_cases(cases, None, "2/3") == cases[1:]
    with pytest.raises(UsageError, match="--shard 3/3 selects none of the 2 problems"):
        select_cases(cases, None, "3/3")


def test_limits_are_named(read_text, monkeypatch):
    with pytest.raises(UsageError, match=r"input.txt:2: .*limit of 1,048,576 characters"):
        read_text("\n" + "x" * (text.MAX_LINE_LENGTH + 1))
    monkeypatch.setattr(text, "MAX_DOCUMENT_LENGTH", 1 << 20)
    with pytest.raises(UsageError, match="limit of 1 MiB"):
        read_text("version: 1\n" + "#\n" * (1 << 19))
    monkeypatch.setattr(collector, "MAX_PROBLEMS", 2)
    with pytest.raises(UsageError, match="limit of 2 distinct"):
        read_text("conv -n 1")


def test_notes_and_skipped_lines_are_bounded_without_hiding_an_invalid_one(read_text, monkeypatch):
    monkeypatch.setattr(collector, "MAX_SKIPPED", 3)
    unknown = "".join(f"{COMMAND} --flag{number // 2} 1\n" for number in range(200))
    reading = read_text(unknown + "MIOpenDriver pool -n 1\n" * 9 + "MIOpenDriver conv -n 0")
    assert [entry.invalid for entry in reading.skipped] == [False, False, False, True]
    assert len(reading.notes) == collector.MAX_NOTES + 2
    assert reading.notes[-1].startswith("9 other operations")


def test_reading_imports_no_numpy():
    script = "import sys, miotriage.formats.reading as r; r.read_inputs(['smoke']); sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
