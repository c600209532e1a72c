"""The options that the user gave to `add`, and the decision about how the new source loads."""

from dataclasses import dataclass, field

from tallybook.service.drafting.change_feeds import ChangeMarker
from tallybook.service.drafting.keys import Evidence
from tallybook.service.drafting.samples import Field


@dataclass(frozen=True)
class Choices:
    """The options of `add` that settle what the samples cannot. Columns are given as headers or as column names."""

    key: tuple[str, ...] = ()
    load: str | None = None
    full: str | None = None
    changes: str | None = None
    scope: tuple[str, ...] = ()
    scope_from_name: str | None = None
    window: str | None = None
    valid_from: str | None = None
    as_of_column: str | None = None
    unpivot: str | None = None
    explode: str | None = None

    @property
    def need_a_key(self) -> bool:
        return self != Choices(as_of_column=self.as_of_column, unpivot=self.unpivot, explode=self.explode)


@dataclass(frozen=True)
class Regions:
    """A way to divide the samples into parts of the table, by their names or by columns."""

    labels: dict[int, object]  # each sample's region
    fields: tuple[Field, ...] = ()
    pattern: str | None = None


@dataclass
class LoadDecision:
    """How a new source loads: its kind, key, scope and times, with the reasons to write in its config."""

    load: str | dict[str, str] = "append"
    evidence: Evidence | None = None
    change: ChangeMarker | None = None
    regions: Regions | None = None
    key_has_region: bool = False
    window: Field | None = None
    valid_from: Field | None = None
    as_of: Field | None = None
    untracked: list[Field] = field(default_factory=list)  # these describe the export, and not the row
    reasons: dict[str, str] = field(default_factory=dict)  # the evidence for each config entry

    @property
    def key(self) -> list[Field]:
        """The key's fields. A region from the name is not a field, and so is not among them."""
        region = self.regions.fields if self.regions and self.key_has_region else ()
        return list(dict.fromkeys([*region, *(self.evidence.key if self.evidence else ())]))
