"""Each commit that changes one file in a git repository is a delivery, so the file's past becomes a history."""

import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

from tallybook.plugins import ListedFile, Model, OriginContext, OriginError, OriginPlugin, Place, from_environment

CHUNK_BYTES = 1 << 20


class TrackedFile(Model):
    repository: Place
    """The folder of a clone, relative to the project or absolute."""
    file: str
    """The file's path in the repository."""
    branch: str = "HEAD"
    """The branch whose commits count. A merge counts as one commit."""


class Git(OriginPlugin):
    poll_seconds = 60

    git: TrackedFile
    """In place of `files`: a file in a git repository."""

    def address(self) -> str:
        return f"{self.git.file} in {self.git.repository}"

    def open(self, context: OriginContext) -> "Commits":
        return Commits(context.root / from_environment(self.git.repository), self.git, self.address())


@dataclass(frozen=True)
class Commits:
    folder: Path
    tracked: TrackedFile
    address: str

    def listing(self) -> list[ListedFile]:
        """List the commits, each named for its time. Of those that share a second, the last counts."""
        options = ["--first-parent", "--reverse", "--no-patch", "--diff-filter=AM", "--format=%H %ct"]
        log = b"".join(self._git("log", *options, "--end-of-options", self.tracked.branch, "--", self.tracked.file))
        files = {}
        for commit, seconds in map(str.split, log.decode().splitlines()):
            moment = datetime.fromtimestamp(int(seconds), UTC)
            name = f"{moment:%Y-%m-%dT%H-%M-%S}Z{PurePosixPath(self.tracked.file).suffix}"
            files[name] = ListedFile(name, address=commit, modified=moment, version=commit, is_stable=True)
        return list(files.values())

    def fetch(self, listed: ListedFile) -> Iterator[bytes]:
        return self._git("cat-file", "blob", f"{listed.address}:{self.tracked.file}")

    def _git(self, *arguments: str) -> Iterator[bytes]:
        command = ["git", "--literal-pathspecs", "-C", str(self.folder), *arguments]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as git:
            assert git.stdout
            while chunk := git.stdout.read(CHUNK_BYTES):
                yield chunk
        if git.returncode:
            raise OriginError(f"git cannot read {self.address}. Check git.repository and git.branch.", permanent=True)
