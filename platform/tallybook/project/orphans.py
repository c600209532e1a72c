"""Finds the sources that are stored but are no longer loaded, because their config has gone or a move is unfinished."""

from tallybook.adapters.lake import moves
from tallybook.project import Project


def orphans(project: Project) -> dict[str, str]:
    """Return the name of each such source, with what is wrong and what to do."""
    store = project.store()
    unfinished = moves.unfinished(store)
    found = {move.old: move.advice for move in unfinished}
    for name in sorted(moves.source_folders(store).difference(project.source_names)):
        if moves.has_deliveries(store, name) and not any(move.involves(name) for move in unfinished):
            new = project.named(name) if project.files_of(name) else "NEW"
            found[name] = (
                f"It has deliveries but no config, so it is no longer loaded. Put configs/{name}.yaml back, "
                f"or run `tallybook rename {name} {new}` or `tallybook remove {name}`."
            )
    return found
