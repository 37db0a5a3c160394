"""What the columns of a data set mean."""

from dataclasses import asdict, dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Column:
    """A named column of X. A date is stored as days since 1970, a category as its index."""

    name: str
    kind: Literal["number", "date", "category"] = "number"
    categories: tuple[str, ...] = ()


@dataclass(frozen=True)
class Schema:
    """The columns of a data set before preparation. Arrays and LIBSVM text have only a width."""

    width: int
    columns: tuple[Column, ...] | None = None
    target: str | None = None
    weight: str | None = None
    index_base: int | None = None  # of LIBSVM text: the index that stands for column 0

    @property
    def names(self) -> list[str] | None:
        return None if self.columns is None else [column.name for column in self.columns]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Schema":
        columns = fields["columns"] and tuple(
            Column(**{**column, "categories": tuple(column["categories"])})
            for column in fields["columns"]
        )
        return cls(**{**fields, "columns": columns})
