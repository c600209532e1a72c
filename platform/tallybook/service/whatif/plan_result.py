"""What `plan` finds. It holds names, counts and reasons, and never a cell's value."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from tallybook.errors import TallybookError
from tallybook.history.table_diff import ColumnDiff, TableDiff
from tallybook.model.manifest import Status

__all__ = ["ColumnDiff", "DeliveryPlan", "MartPlan", "OutputPlan", "PlanResult", "SourcePlan", "TableDiff"]


@dataclass(frozen=True)
class DeliveryPlan:
    name: str
    was: Status | None  # None for a file that the lake does not have yet
    status: Status
    reason: str | None
    newly_rejected: int
    is_doubted: bool

    @property
    def needs_attention(self) -> bool:
        return self.is_doubted or self.status in ("held", "failed")


@dataclass
class SourcePlan:
    """What the next run would do to a source. If the run would refuse a rebuild, what the rebuild would do."""

    name: str
    is_new: bool = False
    rebuild: str | None = None  # why the history would be made again
    is_refused: bool = False
    # The deliveries whose status or rejects would change, and all that would be held, failed or doubted.
    deliveries: list[DeliveryPlan] = field(default_factory=list)
    # How `NAME_current` and `NAME_versions` would change. Both are None if the history would stay as it is.
    current: TableDiff | None = None
    versions: TableDiff | None = None
    feed: Literal["stays", "changes", "reloads"] = "stays"  # what the readers of its change feed would see
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    exit_code: int = 0

    def fail(self, error: TallybookError) -> None:
        self.errors.append(str(error))
        self.exit_code = max(self.exit_code, error.exit_code)


@dataclass(frozen=True)
class MartPlan:
    name: str
    effect: Literal["rebuilds", "may break", "breaks", "fails"]  # a mart that `fails` does so already
    reason: str
    exit_code: int = 0


@dataclass(frozen=True)
class OutputPlan:
    """What the next run would do to one table of an output."""

    output: str
    table: str | None  # None if the whole output would fail
    effect: Literal["creates", "sends changes", "writes whole", "nothing", "drops", "leaves", "fails"]
    says: str  # the effect and its reason, in whole sentences
    why_whole: Literal["columns", "remade", "destroyed", "lost", "altered", "takes no changes"] | None = None
    exit_code: int = 0


@dataclass
class PlanResult:
    """What the next run would do."""

    sources: list[SourcePlan] = field(default_factory=list)
    marts: list[MartPlan] = field(default_factory=list)  # only those that the run would touch
    outputs: list[OutputPlan] = field(default_factory=list)
    without_config: dict[str, str] = field(default_factory=dict)  # advice, by the name of each such stored source

    @property
    def exit_code(self) -> int:
        plans: list[SourcePlan | MartPlan | OutputPlan] = [*self.sources, *self.marts, *self.outputs]
        return max((plan.exit_code for plan in plans), default=0)

    @property
    def ok(self) -> bool:
        return not self.exit_code

    def as_dict(self) -> dict[str, Any]:
        return {"exit_code": self.exit_code, **asdict(self)}
