"""The JSON encoder and decoder of stored records."""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from typing import Any, ClassVar, Self, dataclass_transform, get_args


@dataclass_transform(kw_only_default=True)
class JsonRecord:
    """A subclass is a dataclass whose field names are its JSON keys, so renaming a field changes the stored format.

    Only the fields that were assigned are written, so an absent key and a null survive a round trip. Defaults stay on
    the class and must be immutable. Keys without a field, such as those of `device.note`, are preserved.
    """

    _names: ClassVar[frozenset[str]]
    _required_names: ClassVar[frozenset[str]]
    _nested_types: ClassVar[dict[str, Any]]  # classes with `from_json` and `to_json`; a field may hold a list of them
    _plain_names: ClassVar[frozenset[str]]  # of the fields that need no conversion
    _unknown_keys: Mapping[str, Any] = {}

    def __init_subclass__(cls) -> None:
        declared = fields(dataclass(init=False, repr=False, eq=False, kw_only=True)(cls))  # type: ignore[arg-type]
        cls._names = frozenset(field.name for field in declared)
        cls._required_names = frozenset(field.name for field in declared if field.default is MISSING)
        cls._nested_types = {
            field.name: candidate
            for field in declared
            for candidate in (field.type, *get_args(field.type))
            if isinstance(candidate, type) and hasattr(candidate, "from_json")
        }
        cls._plain_names = cls._names.difference(cls._nested_types)

    def __init__(self, **values: Any) -> None:
        self._require_fields(values)
        self.__dict__ = values

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.to_json()})"

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        """Raises KeyError if `document` lacks a field that has no default."""
        if cls._required_names and (missing_names := cls._required_names.difference(document)):
            raise KeyError(min(missing_names))
        record = cls.__new__(cls)
        record.__dict__ = values = dict(document)
        if not cls._plain_names.issuperset(values):
            for name, nested_type in cls._nested_types.items():
                if isinstance(values.get(name), dict):
                    values[name] = nested_type.from_json(values[name])
                elif isinstance(values.get(name), list):
                    values[name] = list(map(nested_type.from_json, values[name]))
            if unknown_keys := {key: values.pop(key) for key in document if key not in cls._names}:
                record._unknown_keys = unknown_keys
        return record

    def to_json(self) -> dict[str, Any]:
        document = vars(self).copy()
        for name in self._nested_types:
            if isinstance(value := document.get(name), list | tuple):
                document[name] = [item.to_json() for item in value]
            elif value is not None and hasattr(value, "to_json"):
                document[name] = value.to_json()
        unknown_keys = document.pop("_unknown_keys", None)
        return document | unknown_keys if unknown_keys else document

    def replace_fields(self, **changes: Any) -> Self:
        """Use this instead of `dataclasses.replace`, which assigns every field and drops the unknown keys."""
        self._require_fields(changes)
        record = self.__new__(type(self))
        record.__dict__ = vars(self) | changes
        return record

    def add_missing_keys(self, additions: Mapping[str, Any]) -> Self:
        document = self.to_json()
        return self.from_json(document | {key: value for key, value in additions.items() if key not in document})

    def _require_fields(self, values: Mapping[str, Any]) -> None:
        if not self._names.issuperset(values):
            raise TypeError(f"{type(self).__name__} has no field {min(values.keys() - self._names)!r}")
