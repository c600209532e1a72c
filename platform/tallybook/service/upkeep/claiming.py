"""Makes a project the writer of sources, and of their tables in its outputs."""

from collections.abc import Sequence

from tallybook.errors import StoreError, plain_system_errors
from tallybook.project import Project, ownership
from tallybook.project.orphans import orphans


def claim(project: Project, names: Sequence[str]) -> list[str]:
    """Claim these sources and `marts.NAME`, or all that the project configures. Return what to tell the user."""
    with plain_system_errors():
        marts = [f"marts.{mart}" for mart in project.split([n for n in names if n.lower().startswith("marts.")])[1]]
        sources = [name for name in names if not name.lower().startswith("marts.")]
        unconfigured = [name for name in sources if not project.files_of(name) and name in orphans(project)]
        configured = [name for name in sources if name not in unconfigured]
        chosen = [*(project.chosen(configured) if configured or not names else ()), *unconfigured]
        for name in chosen:
            ownership.claim(project, name)
    notes = [f"This project is now the only one that may change {name}." for name in chosen]
    if project.settings.outputs:
        from tallybook.outputs import moving as in_outputs

        done, errors = in_outputs.claim(project, [*chosen, *marts] if names else None)
        if errors:
            raise StoreError("\n".join([*notes, *done, *map(str, errors), "Mend that, and claim again."]))
        notes += done
    return notes
