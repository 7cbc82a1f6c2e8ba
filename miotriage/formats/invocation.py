"""The result type and the errors that all command-line syntaxes share."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from miotriage.errors import UsageError
from miotriage.problems import Epilogue, InvalidProblemError, Problem

INTEGER = re.compile(r"[-+]?[0-9]{1,19}")
VARIABLE = re.compile(r"\$(?:\{(\w+)\}|([A-Za-z_]\w*|\d))")


@dataclass(frozen=True)
class Invocation:
    """One parsed command: its problems and its run options."""

    problems: tuple[Problem, ...]
    verify: bool = True
    time: bool = False
    solver: str | None = None  # MIOpenDriver's -S where it is not negative; "0" is the best one
    notes: tuple[str, ...] = ()  # the assumptions that the parser made
    options: Mapping[str, str] = field(default_factory=dict)  # see problems.settings.OPTION_PATTERNS
    empty_variables: tuple[str, ...] = ()  # the names of unset variables that were taken as empty


class InvalidCommand(UsageError):
    pass


class UnsetVariables(InvalidCommand):
    def __init__(self, names: Iterable[str]) -> None:
        self.names = tuple(dict.fromkeys(names))
        super().__init__("variables need a value: add " + " ".join(f"--set {name}=VALUE" for name in self.names))


class OtherOperation(UsageError):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is another operation: only convolutions and GEMMs are run")


def create_operation_error(name: str) -> UsageError:
    """The error for an operation that has no reader. A convolution or GEMM leaves the run not judged."""
    if re.search("conv|gemm|CB?AInfer", name):
        return InvalidCommand(f"{name} is a convolution or GEMM that miotriage cannot run")
    return OtherOperation(name)


class NotRepresentableError(UsageError):
    pass


def format_excerpt(text: object, max_length: int = 60) -> str:
    """The repr of user-supplied text, truncated to `max_length` characters for a message."""
    quoted = repr(text)
    return quoted if len(quoted) <= max_length else quoted[:max_length] + "..."


def parse_integer(name: str, token: str) -> int:
    if not INTEGER.fullmatch(token):
        raise InvalidCommand(f"{name} must be an integer, not {format_excerpt(token)}")
    return int(token)


def list_variables(tokens: Iterable[str]) -> tuple[str, ...]:
    """The names of the variables in `tokens`. They are all unset, because the others were expanded earlier."""
    return tuple(braced or bare for token in tokens for braced, bare in VARIABLE.findall(token))


def require_no_variables(argv: Iterable[str]) -> None:
    text = " ".join(argv)
    if "$" in text and VARIABLE.search(text):
        raise UnsetVariables(list_variables([text]))


def require_round_trip(
    tool: str, problem: Problem, argv: Sequence[str], parse: Callable[[Sequence[str]], Invocation]
) -> None:
    """Raises NotRepresentableError, naming the fields that differ, unless `argv` parses back to `problem`."""
    try:
        (parsed,) = parse(argv).problems
    except (InvalidCommand, InvalidProblemError) as error:
        raise NotRepresentableError(f"{tool} cannot express this problem: {error}") from None
    if parsed != problem:
        expected, actual = problem.to_json(), parsed.to_json()
        if problem.epilogue != parsed.epilogue and problem.epilogue:
            defaults = vars(Epilogue())
            parts = [f"{key} = {value}" for key, value in expected["epilogue"].items() if value != defaults[key]]
            raise NotRepresentableError(f"{tool} cannot express an epilogue with {', '.join(parts)}")
        differences = [
            f"{key} = {value}" for key, value in expected.items() if actual[key] != value and key != "output"
        ]
        raise NotRepresentableError(f"{tool} cannot express {', '.join(differences)}")
