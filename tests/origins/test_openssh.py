"""`files: sftp://…`, against OpenSSH's own server."""

import asyncssh
import pytest

from support.openssh import openssh
from support.site import ids
from tallybook.adapters.origins import open_origin
from tallybook.adapters.origins.base import ChangingError
from tallybook.project import Project

pytestmark = pytest.mark.slow
NAME, LONG_AGO = "t_2024-01-01.csv", "2024-01-01T00:00:00+00:00"


@pytest.mark.parametrize("denied", ["", "fstat", "fstat,stat,lstat"])
def test_files_load_and_changes_are_noticed_whatever_the_server_denies(embedded, tmp_path_factory, denied):
    embedded.put(NAME, ids(1, 2), LONG_AGO)
    with openssh(tmp_path_factory.mktemp("sshd"), denied=denied) as (address, login, _):
        embedded.config(files=f"{address}{embedded.root}/inbox/*.csv", sftp=login)
        embedded.run()
        assert embedded.show() == [(1, "v1"), (2, "v2")]
        origin = open_origin(Project(embedded.root).source("t"), embedded.root, None)
        [listed] = origin.listing()
        embedded.put(NAME, ids(1, 3), LONG_AGO)
        with pytest.raises(ChangingError, match="still being written"):
            list(origin.fetch(listed))


@pytest.mark.parametrize("max_tries", [6, 1])
def test_a_refused_login_is_tried_once(embedded, tmp_path_factory, max_tries):
    asyncssh.generate_private_key("ssh-ed25519").write_private_key(embedded.root / "wrong")
    with openssh(tmp_path_factory.mktemp("sshd"), max_tries=max_tries) as (address, login, log):
        retries = {"count": 2, "delay": 0}
        embedded.config(files=f"{address}{embedded.root}/inbox/*.csv", sftp=login | {"key": "wrong"}, retries=retries)
        assert "refused the login" in embedded.run(code=1)
        assert log.read_text().count("Connection from") == 1
