"""A pytest suite for each plugin contract. Subclass one in a test module, and define the fixtures that it names.

The suites find a plugin as a project does, so its package has to be installed.
"""

import pytest

pytest.register_assert_rewrite(f"{__name__}.formats", f"{__name__}.origins", f"{__name__}.outputs")

from tallybook.testing.formats import FormatSuite, SampleFile  # noqa: E402
from tallybook.testing.origins import OriginSuite  # noqa: E402
from tallybook.testing.outputs import OutputSuite  # noqa: E402

__all__ = ["FormatSuite", "OriginSuite", "OutputSuite", "SampleFile"]
