"""The names under which a model file stores the package's classes and their attributes.

Released names never change, so renaming or moving a class does not change the file format.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class StoredType:
    """A class's stored `name`, and the Python attribute for each stored attribute name."""

    name: str
    attributes: Mapping[str, str]

    @property
    def stored_names(self) -> dict[str, str]:
        """The stored name of each Python attribute."""
        return {attribute: stored_name for stored_name, attribute in self.attributes.items()}


# Contains only the classes whose modules have been imported.
STORED_TYPES: dict[type, StoredType] = {}


def stored_as[T: type](
    name: str, /, *attributes: str, **renamed_attributes: str
) -> Callable[[T], T]:
    """Declare that a model file stores the decorated class as `mcdm-bc.{name}`.

    Every instance attribute must be declared: in `attributes` if its stored name equals its Python
    name, and otherwise in `renamed_attributes`, as `stored_name="python_name"`.
    """

    def register_class(cls: T) -> T:
        python_names = {attribute: attribute for attribute in attributes} | renamed_attributes
        STORED_TYPES[cls] = StoredType(f"mcdm-bc.{name}", python_names)
        return cls

    return register_class
