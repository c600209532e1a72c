"""Opens an output for the commands that only look at it: `verify`, `plan` and `doctor`."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from tallybook.config.outputs import OutputConfig
from tallybook.errors import plain_system_errors
from tallybook.outputs.copier import Copier, is_guest, lock_name, working_folder
from tallybook.project import Project


@contextmanager
def open_to_look(project: Project, config: OutputConfig, *, alone: bool = False) -> Iterator[Copier]:
    """Yield a copier that cannot write to the lake. The caller has it write nothing to the output either.

    A run may write it meanwhile, unless the copier is `alone`, or the output is a file, which a reader may lock.
    """
    with plain_system_errors(), ExitStack() as stack:
        stores = stack.enter_context(project.open_stores(working_folder(config.name), read_only_lake=True))
        copier = Copier(project, config, stores, is_guest=is_guest(project))
        if alone or ((path := copier.output.local_path()) and path.is_file()):
            stack.enter_context(stack.enter_context(project.ledger()).lock(lock_name(config.name)))
        yield stack.enter_context(closing(copier))
