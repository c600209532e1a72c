from support.flaky_output import flaky  # noqa: F401
from support.inboxes import hook  # noqa: F401
from support.memory_output import memory  # noqa: F401
