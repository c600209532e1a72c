import pytest

from support.console import serving


@pytest.fixture
def console(site):
    """A client of the console of `site`."""
    with serving(site.root) as client:
        yield client


@pytest.fixture
def embedded_console(embedded):
    """A client of the console of `embedded`."""
    with serving(embedded.root) as client:
        yield client
