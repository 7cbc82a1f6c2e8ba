"""Observes what a worker loads: modules, shared libraries, opened files, started programs and variables."""

import ctypes
import operator
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, KeysView
from contextlib import suppress
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from miotriage.locations import KERNELS, PACKAGE, get_cache_directory
from miotriage.results.dependency_keys import VARIABLE
from miotriage.results.verdict import Verdict
from miotriage.targets.loaded import TrialSkippedError
from miotriage.workers.dependency_log import LOG_NAME, OUTPUT, PROGRAM, SUBPROCESS, VERSION, get_loader_variables

_STDLIB, _PACKAGE, _KERNELS = f"{sysconfig.get_path('stdlib')}/", f"{PACKAGE}/", f"{KERNELS}/"
# Derived files, and the Python modules of miotriage's own dependencies, whose version files and binaries suffice.
_IGNORED_PATH = re.compile(
    r"^/(proc|sys|dev(?!/shm))/|^/memfd:| \(deleted\)$"
    r"|/(\.triton/cache|\.cupy|\.nv|torchinductor_\w*|miotriage-cache-\w*)/"
    r"|-packages/(numpy|cupy|cupyx|cupy_backends|cuda)/(?!_?version\.py).*\.py$|\.(dist|egg)-info/"
)
# Their kernel-selecting variables are in the run header, and they read many others that differ between jobs.
_FRAMEWORK = re.compile(r"-packages/(numpy|cupy|cupyx|cuda|torch|triton|sympy|mpmath)/")
_EXECUTABLE_MAPPING = re.compile(rb"^(\w+)-\w+ ..x. \S+ \S+ \S+ +(/.*)", re.MULTILINE)
_MAX_TEMPORARY_PATHS = 256  # the latest; a target may create one in every launch
_CACHE_VARIABLES = ("TRITON_CACHE_DIR", "CUPY_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
_ENVIRONMENT_ACCESSORS = ("get", "getenv", "__contains__", "setdefault")
_PROCESS_EVENTS = ("subprocess.Popen", "os.posix_spawn", "os.exec", "os.system")
_EVENTS = frozenset(
    (
        "open",
        "os.rename",
        "import",
        "ctypes.dlopen",
        "ctypes.dlsym",
        "tempfile.mkdtemp",
        "tempfile.mkstemp",
        *_PROCESS_EVENTS,
    )
)

_LIBC = ctypes.PyDLL(None)
# Returns dl_phdr_info.dlpi_adds, the count of loaded objects, which ends dl_iterate_phdr with that result.
# A Python function could release the GIL while the loader's lock is held, and deadlock with another thread's dlopen.
_GET_LOAD_COUNT = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_int))(operator.itemgetter(8))


class DependencyMonitor:
    """Writes each dependency to the log once, as soon as it is known."""

    def __init__(self) -> None:
        self.is_enabled = False
        self._seen: set[str] = set()
        self._absent_paths: set[str] = set()  # at the first attempt to read them
        self._ignored_prefixes: tuple[str, ...] = ()
        self._write_error: OSError | None = None

    def start_monitoring(self, directory: Path, target_directory: Path | None) -> None:
        """`target_directory` is None for a driver, whose own process is observed instead of this one."""
        self.is_enabled, is_driver = True, target_directory is None
        self._directory, self._target_directory = directory, target_directory
        self._descriptor = os.open(directory / LOG_NAME, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        caches = [directory, get_cache_directory(), get_cache_directory().resolve()]
        caches += [Path(os.environ[name]) for name in _CACHE_VARIABLES if os.environ.get(name)]
        self._ignored_prefixes = tuple(f"{path}/" for path in caches)
        self._cache_count = len(caches)
        self._mapped_paths: set[bytes] = set()
        self._module_count = self._load_count = 0
        self._is_driver = is_driver
        if is_driver:
            os.environ.update(get_loader_variables(directory))
            self._write_records([SUBPROCESS])
        else:
            sys.addaudithook(self._handle_event)
            self._watch_environment()

    def add_target(self, directory: Path) -> None:
        """Another target is loaded only to be timed beside the first, and what it loads is not the first's."""
        self.is_enabled = self.is_enabled and directory == self._target_directory

    def add_files(self, paths: Iterable[Path | str]) -> None:
        self._write_records(path for path in map(str, paths) if path not in self._seen and self._is_relevant(path))

    def scan_process(self, device_name: str) -> None:
        """Adds what was loaded without an audit event. Raises TrialSkippedError if the log is incomplete."""
        if self.is_enabled and not self._is_driver:
            if len(sys.modules) != self._module_count:
                self._module_count = len(sys.modules)
                self._scan_modules(device_name)
            self._scan_libraries()
        if self._write_error:
            raise TrialSkippedError(Verdict.ERROR, f"cannot write to {self._directory}: {self._write_error.strerror}")

    def _scan_modules(self, device_name: str) -> None:
        modules = [module for name, module in sys.modules.copy().items() if not name.endswith("_main__")]
        # Attribute access would make a lazy module import itself.
        namespaces = (object.__getattribute__(module, "__dict__") for module in modules if isinstance(module, type(os)))
        paths = (namespace.get("__file__") for namespace in namespaces)
        self.add_files(path for path in paths if isinstance(path, str) and path.startswith("/"))
        self._write_records(
            f"{VERSION}{name}={version}" for name, version in _get_library_versions(device_name).items()
        )

    def _scan_libraries(self) -> None:
        if (load_count := _LIBC.dl_iterate_phdr(_GET_LOAD_COUNT, None)) == self._load_count:
            return
        self._load_count, paths = load_count, []
        for address, path in _EXECUTABLE_MAPPING.findall(Path("/proc/self/maps").read_bytes()):
            if path not in self._mapped_paths:
                self._mapped_paths.add(path)
                if self._is_relevant(name := os.fsdecode(path)):
                    paths.append(_get_opened_name(int(address, 16), name))
        self.add_files(paths)

    def _is_relevant(self, path: str) -> bool:
        return not (_is_stdlib(path) or _is_own(path) or path.startswith(self._ignored_prefixes)) and (
            not _IGNORED_PATH.search(path)
        )

    def _write_records(self, records: Iterable[str]) -> None:
        if self.is_enabled and (new_records := [record for record in records if record not in self._seen]):
            self._seen.update(new_records)
            content = os.fsencode("\0".join(new_records) + "\0")
            try:
                while content:
                    content = content[os.write(self._descriptor, content) :]
            except OSError as error:  # raised later, or the target would be blamed for it
                self._write_error = error

    def _handle_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS or not self.is_enabled:
            return
        if not _is_own(_find_caller(sys._getframe(1))):
            with suppress(TypeError, ValueError, OSError):  # the audited call reports its own invalid arguments
                self._record_event(event, arguments)

    def _record_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            if not isinstance(arguments[0], int):
                self._record_open(_get_absolute_path(arguments[0]), arguments[2])
        elif event == "os.rename":
            source = _get_absolute_path(arguments[0])
            if OUTPUT + source in self._seen or source.startswith(self._ignored_prefixes[self._cache_count :]):
                self._record_open(_get_absolute_path(arguments[1]), os.O_TRUNC)
        elif event.startswith("tempfile."):
            prefixes = (*self._ignored_prefixes, os.fsdecode(arguments[0]))
            self._ignored_prefixes = (
                prefixes[: self._cache_count] + prefixes[self._cache_count :][-_MAX_TEMPORARY_PATHS:]
            )
        elif event == "import":
            name, extension_path, search_path = arguments[:3]
            if extension_path:
                self.add_files([extension_path])
            elif "." not in name and name not in sys.stdlib_module_names:
                self._record_shadowing_paths(name, search_path or ())
        elif event in _PROCESS_EVENTS:
            self._record_process(event, arguments)
        elif event == "ctypes.dlopen" and arguments[0] and "/" in os.fsdecode(arguments[0]):
            self.add_files([_get_absolute_path(arguments[0])])
        self._scan_libraries()

    def _record_shadowing_paths(self, module_name: str, search_path: Iterable[str]) -> None:
        """The absent files that an import would prefer to the one that it finds."""
        for entry in search_path:
            stem = _get_absolute_path(Path(entry, module_name))
            if any(map(os.path.exists, paths := (f"{stem}.py", f"{stem}/__init__.py"))):
                return
            self.add_files(paths)

    def _record_open(self, path: str, flags: int) -> None:
        if "/__pycache__/" in path:
            path = source_from_cache(path)
        if (path in self._seen and path not in self._absent_paths) or not self._is_relevant(path):
            return
        is_present = os.path.exists(path)  # noqa: PTH110
        if flags & (os.O_TRUNC | os.O_EXCL) or (flags & os.O_CREAT and not is_present):
            self._write_records([OUTPUT + path])
            self._seen.add(path)
            self._absent_paths.discard(path)
        elif flags & os.O_ACCMODE != os.O_WRONLY and not (flags & os.O_APPEND and path.endswith(".log")):
            (self._absent_paths.discard if is_present else self._absent_paths.add)(path)
            self._write_records([path])

    def _record_process(self, event: str, arguments: tuple[Any, ...]) -> None:
        variables = get_loader_variables(self._directory)
        for name, value in variables.items():
            os.environ[name] = value
        self._write_records([SUBPROCESS])
        if event == "os.system":
            program, argv, directory = "/bin/sh", [arguments[0]], None
        else:
            program, argv = os.fsdecode(arguments[0]), arguments[1]
            directory = arguments[2] if event == "subprocess.Popen" else None
        if "/" not in program:
            self._write_records([PROGRAM + program])
        # Scripts. Other arguments may be outputs, and a shell command is one argument.
        tokens = [token for argument in map(os.fsdecode, argv) for token in (argument, *argument.split())]
        paths = {token: _get_absolute_path(Path(directory or "", token)) for token in (program, *tokens)}
        self.add_files(
            path
            for token, path in paths.items()
            if os.path.isfile(path) and (token.endswith((".py", ".sh")) or os.access(path, os.X_OK))  # noqa: PTH113
        )

    def _watch_environment(self) -> None:
        monitor = self
        copy_sites: set[tuple[CodeType, int]] = set()

        class WatchedEnvironment(type(os.environ)):  # type: ignore[misc]
            def keys(self) -> KeysView[str]:
                """`dict(os.environ)` calls this and then reads every variable, without depending on any."""
                frame = sys._getframe(1)
                copy_sites.add((frame.f_code, frame.f_lasti))
                return KeysView(self)

            def __getitem__(self, name: str) -> Any:
                frame = sys._getframe(1)
                while frame.f_back and frame.f_code.co_name in _ENVIRONMENT_ACCESSORS and _is_stdlib_frame(frame):
                    frame = frame.f_back
                caller = frame.f_code.co_filename
                is_library = _is_stdlib(caller) or _is_own(caller) or _FRAMEWORK.search(caller)
                if not is_library and (frame.f_code, frame.f_lasti) not in copy_sites:
                    monitor._write_records([f"{VARIABLE}{name}"])
                return super().__getitem__(name)

        os.environ.__class__ = WatchedEnvironment


@cache
def get_monitor() -> DependencyMonitor:
    return DependencyMonitor()


def _is_stdlib(path: str) -> bool:
    return path.startswith("<frozen") or (path.startswith(_STDLIB) and "-packages/" not in path)


def _is_stdlib_frame(frame: FrameType) -> bool:
    return _is_stdlib(frame.f_code.co_filename)


def _is_own(path: str) -> bool:
    return path.startswith(_PACKAGE) and not path.startswith(_KERNELS)


def _find_caller(frame: FrameType) -> str:
    """The file of the innermost frame outside the standard library."""
    while frame.f_back and _is_stdlib_frame(frame):
        frame = frame.f_back
    return frame.f_code.co_filename


def _get_absolute_path(path: str | bytes | Path) -> str:
    """Links and `..` are kept, so that a link with a new destination is a change."""
    if "\0" in (name := os.fsdecode(path)):
        raise ValueError("path contains a NUL byte")
    return str(Path(name).absolute())


def _get_opened_name(address: int, mapped_path: str) -> str:
    """The path by which the loader opened the library at `address`, which may be a link to `mapped_path`."""
    symbol_info = (ctypes.c_char_p * 4)()
    is_found = _LIBC.dladdr(ctypes.c_void_p(address), symbol_info)
    name = os.fsdecode(symbol_info[0] or b"") if is_found else ""
    return name if name.startswith("/") and ".so" in name else mapped_path


def _get_library_versions(device_name: str) -> dict[str, str]:
    versions = {
        label: str(version)
        for label, name in (("PyTorch", "torch"), ("Triton", "triton"))
        if (version := getattr(sys.modules.get(name), "__version__", None))
    }
    if "PyTorch" in versions and device_name != "cpu":
        with suppress(Exception):  # a build without either library
            # `backends.cudnn.version` would initialize the GPU, after which PyTorch's allocator cannot be replaced.
            number = sys.modules["torch"]._C._cudnn.getVersionInt()
            if device_name == "hip":
                versions["MIOpen"] = f"{number // 1_000_000}.{number // 1000 % 1000}.{number % 1000}"
            else:
                versions["cuDNN"] = _format_cudnn_version(number)
    elif device_name == "cuda":
        with suppress(OSError):  # it is not loaded
            number = ctypes.CDLL("libcudnn.so.9", os.RTLD_NOLOAD).cudnnGetVersion()
            versions["cuDNN"] = _format_cudnn_version(number)
    return versions


def _format_cudnn_version(number: int) -> str:
    major, rest = divmod(number, 10_000 if number >= 90_000 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"
