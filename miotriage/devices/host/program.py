"""The host code that a target names, and the C++ that exposes one of its functions."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from miotriage.devices.registry import Instrumentation
from miotriage.devices.source import Source

INCLUDE = Path(__file__).resolve().with_name("include")
ENTRY_FILE = "<host_function>"  # in the compiler's messages
_SHARED_LIBRARY = re.compile(r"\.so(\.\d+)*$")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


@dataclass(frozen=True)
class Program:
    """Source files that are linked together, or one prebuilt shared library."""

    sources: tuple[Source, ...] = ()  # all have the same flags
    link_options: tuple[str, ...] = ()  # paths in them are absolute
    library: Path | None = None

    def list_dependencies(self) -> set[Path]:
        """As `Source.list_dependencies`."""
        paths = {*self.list_link_inputs(), *filter(None, [self.library])}
        return paths.union(*(each.list_dependencies() if each.path.is_file() else [each.path] for each in self.sources))

    def list_link_inputs(self) -> Iterator[Path]:
        """The user's libraries and object files that `link_options` name."""
        options = [part for each in self.link_options for part in (each.split(",") if each[:4] == "-Wl," else [each])]
        entries = [option[2:] for option in options if option.startswith("-L")]
        entries += *filter(None, os.environ.get("LIBRARY_PATH", "").split(":")), "/usr/local/lib"
        directories = [Path(entry).absolute() for entry in entries]
        for option in options:
            names = [f"lib{option[2:]}{suffix}" for suffix in (".so", ".a")] if option.startswith("-l") else []
            if option.startswith("-l:"):
                names = [option[3:]]
            candidates = [Path(option), *(directory / name for directory in directories for name in names)]
            yield from (path for path in candidates if path.is_absolute() and path.is_file())

    def find_entry_source(self, name: str) -> Source:
        """The first file that defines the function `name`, or else that mentions it, or else the first file."""
        identifier = _escape_identifier(name)
        if len(self.sources) == 1:
            return self.sources[0]
        scans = {source: source.scan_includes().contents for source in self.sources if source.path.suffix != ".c"}
        for pattern in (rf"\w[\s*&:]+{identifier}\s*\([^;{{}}]*\)[\w\s]*\{{", rf"\b{identifier}\b"):
            for includes_headers in (False, True):
                for source, contents in scans.items():
                    texts = contents.values() if includes_headers else [contents[str(source.path)]]
                    if any(re.search(pattern, _COMMENT.sub("", text.decode("latin-1"))) for text in texts if text):
                        return source
        return self.sources[0]

    def is_kernel(self, name: str) -> bool:
        """Whether the files define `name`, and only with `__global__`."""
        pattern = re.compile(rf"\b{_escape_identifier(name)}\s*\([^;{{}}]*\)[^;{{}}]*\{{")
        contents = (
            text for each in self.sources if each.path.is_file() for text in each.scan_includes().contents.values()
        )
        texts = (_COMMENT.sub("", text.decode("latin-1")) for text in contents if text)
        heads = [
            text[max(text.rfind(each, 0, match.start()) for each in ";{}") + 1 : match.start()]
            for text in texts
            for match in pattern.finditer(text)
        ]
        return bool(heads) and all("__global__" in head for head in heads)


def _escape_identifier(name: str) -> str:
    """A pattern for the unqualified name, without template arguments."""
    return re.escape(split_name(name)[0].partition("<")[0].rpartition("::")[2].strip())


def create_program(
    directory: Path, files: Sequence[str | Path], defines: tuple[tuple[str, str], ...], options: Sequence[str]
) -> Program:
    """`files` and the paths in linker options are relative to `directory`."""
    paths = list(dict.fromkeys((directory / file).resolve() for file in files))
    has_library = any(_SHARED_LIBRARY.search(path.name) for path in paths)
    if not paths or (has_library and len(paths) > 1):
        raise ValueError(f"host_function: files must be source files or one shared library, not {list(files)}")
    if binary := next((path for path in paths if path.suffix in (".a", ".o")), None):
        raise ValueError(
            f"host_function: {binary.name} is not a source file or a shared library. Pass it in `options`, and in "
            "`files` a source file that declares the function, or build with -DBUILD_SHARED_LIBS=ON"
        )
    if has_library:
        return Program(library=_find_library(directory, os.fspath(files[0])))
    compile_options, link_options = [], []
    for option in (remaining := iter(options)):
        if option in ("-L", "-l"):
            option += next(remaining, "")
        if option.startswith("-Wl,"):
            link_options.append(",".join(_resolve_link_option(part, directory) for part in option.split(",")))
        elif _is_link_input(option) or (option.startswith(("-l", "-L")) and option != "-lineinfo"):
            link_options.append(_resolve_link_option(option, directory))
        else:
            compile_options.append(option)
    return Program(tuple(Source(path, defines, tuple(compile_options)) for path in paths), tuple(link_options))


def _is_link_input(option: str) -> bool:
    return not option.startswith("-") and (option.endswith((".a", ".o")) or bool(_SHARED_LIBRARY.search(option)))


def _resolve_link_option(option: str, directory: Path) -> str:
    if option.startswith("-L") and option[2:]:
        return f"-L{directory / option[2:]}"
    return str(directory / option) if _is_link_input(option) else option


def _find_library(directory: Path, file: str) -> Path:
    """As for the loader, LD_LIBRARY_PATH comes first for a name without a slash. A rebuild may retarget a link."""
    entries = [] if "/" in file else filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    return next(filter(Path.is_file, (Path(entry, file).absolute() for entry in entries)), directory / file)


class HostBuilder(Protocol):
    def __call__(self, program: Program, name: str) -> Path:
        """The cached host library of `program.sources`, with the entry for `name`. Like a KernelBuilder, it pickles."""


class UntracedLaunch(Exception):
    """A HostKernel's build raises it to leave the launch to the vendor's runtime. The message is the reason."""


class HostKernel(NamedTuple):
    """A kernel that host code launches."""

    source: Source
    name: str  # for messages
    load: Callable[[Instrumentation], Any]  # returns a Kernel, or None to leave the launch to the vendor's runtime
    read_arguments: Callable[[int], list[Any]]  # that Kernel's `args`, from the address of `LaunchRequest.arguments`


def split_name(name: str) -> tuple[str, str | None]:
    """The qualified name with its template arguments, and the parameter list that selects an overload."""
    name, depth = name.strip(), 0
    for index in reversed(range(len(name) if name.endswith(")") else 0)):
        depth += (name[index] == ")") - (name[index] == "(")
        if not depth:
            return name[:index].strip(), name[index + 1 : -1]
    return name, None


def format_entry(name: str) -> str:
    """The text that follows a source file to expose its function `name`. It needs the include directory INCLUDE."""
    return f'#include <miotriage_entry.h>\n#line 1 "{ENTRY_FILE}"\nMIOTRIAGE_ENTRY({format_address(name)})\n'


def format_address(name: str) -> str:
    """An expression for the function's address. It needs miotriage_entry.h."""
    function, parameters = split_name(name)
    return (
        f"&{function}" if parameters is None else f"miotriage_host::Overload<void({parameters})>::select(&{function})"
    )
