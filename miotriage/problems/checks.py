"""Validation of the fields of a problem."""

from collections.abc import Collection

MAX_SIZE = 2**31 - 1  # every driver and kernel takes a single size as a 32-bit int


class InvalidProblemError(ValueError):
    pass


def require_condition(condition: bool, message: str) -> None:
    if not condition:
        raise InvalidProblemError(message)


def require_one_of(name: str, value: object, allowed: Collection[object]) -> None:
    if value not in tuple(allowed):
        raise InvalidProblemError(f"{name} must be one of {', '.join(map(str, allowed))}, not {value!r}")


def require_integers(name: str, *values: object, minimum: int = 1, maximum: int = MAX_SIZE) -> None:
    for value in values:
        if type(value) is not int or not minimum <= value <= maximum:
            raise InvalidProblemError(f"{name} must be a whole number from {minimum} to {maximum}, not {value!r}")
