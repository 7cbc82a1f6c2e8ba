from pathlib import Path

from miotriage.errors import UsageError
from miotriage.locations import KERNELS
from miotriage.output_files import write_file

TEMPLATES = {"conv": KERNELS / "template"} | {name: KERNELS / "templates" / name for name in ("gemm", "host", "triton")}


def create_target(directory: Path, template: str) -> list[str]:
    """Copies one of TEMPLATES into `directory`, and returns the file names."""
    paths = sorted(path for path in TEMPLATES[template].iterdir() if path.is_file())
    if existing_names := [path.name for path in paths if (directory / path.name).exists()]:
        raise UsageError(f"{directory} already has {', '.join(existing_names)}; nothing was written")
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot create the directory {directory}: {error.strerror}") from None
    try:
        for path in paths:
            write_file(directory / path.name, path.read_bytes())
    except UsageError:  # a partial target would make the next `init` reject the directory
        for path in paths:
            (directory / path.name).unlink(missing_ok=True)
        raise
    return [path.name for path in paths]
