"""What is installed outside the checkout."""

import re
import shutil
import tomllib
from contextlib import chdir

from hatchling import build
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support.example import REPOSITORY, contents


def test_a_wheel_made_from_the_sdist_holds_every_file_of_the_package(tmp_path):
    with chdir(REPOSITORY):
        sdist = build.build_sdist(str(tmp_path))
    shutil.unpack_archive(tmp_path / sdist, tmp_path)
    with chdir(tmp_path / sdist.removesuffix(".tar.gz")):
        wheel = build.build_wheel(str(tmp_path))
    shutil.unpack_archive(tmp_path / wheel, tmp_path / "installed", "zip")

    installed = contents(tmp_path / "installed/tallybook")
    assert installed == {n: data for n, data in contents(REPOSITORY / "platform/tallybook").items() if ".pyc" not in n}
    assert {
        "template/configs/orders.yaml",
        "template/gitignore",
        "adapters/ledger/migrations/env.py",
    } <= installed.keys()


def test_the_lock_satisfies_pyproject_and_names_no_registry():
    lock = (REPOSITORY / "requirements.lock").read_text()
    locked = dict(re.findall(r"^([\w.-]+)==(\S+)", lock, re.MULTILINE))
    stated = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
    project = stated["project"]
    groups = (
        project["dependencies"],
        stated["dependency-groups"]["dev"],
        *project.get("optional-dependencies", {}).values(),
    )
    for wanted in (Requirement(line) for group in groups for line in group):
        version = locked.get(canonicalize_name(wanted.name))
        assert version and version in wanted.specifier, f"{wanted} is not locked: run `make lock`"
    assert "://" not in lock
