"""What a kernel depends on. A file that is missed here would leave a stale kernel in the cache."""

import pytest
from devices.compilers import require_compiler

from miotriage.devices.cpu import compiler as cpu
from miotriage.devices.errors import CompileError
from miotriage.devices.registry import Instrumentation
from miotriage.devices.source import Source, resolve_options
from miotriage.targets.digests import compute_file_digest


@pytest.fixture
def write_file(tmp_path):
    def write_file(name, text=""):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write_file


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ('#  /* why */ include /* this */ "../far/body.txt"', []),
        ('#include \\\r\n "../far/body.txt"', []),
        ('#import "../far/body.txt"', []),
        ('#if __has_include("../far/body.txt")', []),
        ("#include_next <body.txt>", ["-I../far"]),
        ('#define BODY "../far/body.txt"\n#include BODY', []),
        ("#include BODY", ['-DBODY="../far/body.txt"']),
        ("#include QUOTED(BODY)", ["-DBODY=../far/body.txt"]),
        ("#include <body.txt>", ["--include-path", "../far"]),
        ("#include <body.txt>", ["-I=../far"]),
        ("#include <body.txt>", [" -I ../far"]),
        ('#include "body.txt"', ["-iquote", "../far"]),
        ("", ["--pre-include", "../far/body.txt"]),
        ("", ["-include=../far/body.txt"]),
    ],
)
def test_every_way_to_include_a_file_is_followed(write_file, text, options):
    kernel, body, deeper = (
        write_file("k/k.cu", text),
        write_file("far/body.txt", '#include "deeper.h"'),
        write_file("far/deeper.h"),
    )
    source = Source(kernel, options=tuple(resolve_options(options, kernel.parent)))
    assert source.find_includes() == {kernel, body, deeper}


def test_a_linked_header_includes_from_the_links_directory(write_file):
    kernel, beside = write_file("k/k.cu", '#include "../near/link.h"'), write_file("near/sizes.h")
    beside.with_name("link.h").symlink_to(write_file("far/real.h", '#include "sizes.h"'))
    assert beside in Source(kernel).find_includes()


def test_pointing_a_link_at_another_header_in_use_is_a_change(write_file):
    kernel = write_file("k.cu", '#include "a.h"\n#include "b.h"\n#include "chosen.h"')
    link, seen = kernel.with_name("chosen.h"), []
    for header in write_file("a.h", "// a"), write_file("b.h", "// b"):
        link.unlink(missing_ok=True)
        link.symlink_to(header)
        seen.append({path: compute_file_digest(path) for path in Source(kernel).list_dependencies()})
    assert seen[0] != seen[1]


def test_directories_in_environment_variables_are_not_searched(write_file, monkeypatch):
    monkeypatch.setenv("CPATH", str(write_file("far/h.h").parent))
    with pytest.raises(CompileError, match=r"h\.h: No such file"):
        cpu.Compiler().build_kernel(Source(write_file("k/k.cu", "#include <h.h>")), "k", Instrumentation.NONE)


def test_a_quote_in_the_path_is_refused_by_name_on_cuda(write_file):
    with pytest.raises(CompileError, match="a kernel's path cannot hold"):
        require_compiler("cuda").compile_kernel(Source(write_file('"a"/k.cu')), "k", "sm_80")


@pytest.mark.parametrize("directory", ['"a" > b', "two\nlines"])
def test_a_path_that_no_include_can_spell_is_refused_by_name(write_file, directory):
    with pytest.raises(CompileError, match="a kernel's path cannot hold"):
        cpu.Compiler().build_kernel(Source(write_file(f"{directory}/k.cu")), "k", Instrumentation.NONE)
