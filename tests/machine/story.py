"""Where a life has got to, as the model sees it. Nothing here runs Tallybook."""

from datetime import date

import yaml

from machine.actions import FIRST, SECOND, AtOrigin, Command, Delete, Write
from machine.clock import FIRST_DAY
from machine.decisions import Model
from machine.outputs import Outputs
from support.model import name_order, vendor_file


class Story:
    def __init__(self, config, origin=None):
        self.source, self.model, self.origin = "t", Model(config), origin
        self.environment = None  # the model of the environment's lake, once it has been run
        self.inboxes = {FIRST: {}, SECOND: {}}  # the files that each project's origin has, by name
        self.backups, self.outputs = set(), Outputs()
        self.happened = set()  # the turns that the life has taken, so that a test can tell that it covers them all

    def find(self, name, age=0):
        """Return a file's newest version, or an older one. Return None if there is none."""
        versions = [entry for entry in reversed(self.model.entries) if entry.name == name]
        return versions[min(age, len(versions) - 1)] if versions else None

    def config_path(self, project):
        return f"{project}/configs/{self.source}.yaml"

    def write_config(self, config, project=FIRST, inbox="inbox"):
        entries = {name: value for name, value in config.entries().items() if value is not None}
        files = f"{inbox}/*.{'jsonl' if config.feed else 'csv'}"
        text = yaml.safe_dump({"files": files, **entries}, sort_keys=False, default_flow_style=None)
        write = Write(self.config_path(project), text)
        return AtOrigin("configure", (write.path,), write) if self.origin else write

    def send(self, name, file, project=FIRST, mishap=None):
        """Return the action that brings a file to a project's origin, without expecting any run to take it."""
        write = Write(f"{project}/inbox/{name}", file.text())
        return AtOrigin("send", (write.path, *filter(None, [mishap])), write) if self.origin else write

    def put(self, name, file, project=FIRST):
        self.inboxes[project][name] = file
        return self.send(name, file, project)

    def withdraw(self, name, project=FIRST):
        self.inboxes[project].pop(name, None)
        path = f"{project}/inbox/{name}"
        return AtOrigin("withdraw", (path,)) if self.origin else Delete(path)

    def command(self, verb, *arguments, env=None, **expected):
        """Return a command on the source, after which the stores show the model as it is now."""
        model = self.environment if env else self.model
        expected = {"model": model, "may_write": not env} | expected
        return Command((verb, self.source, *map(str, arguments)), env=env, **expected)

    def clean_environment(self):
        """After an erasure or a purge, the environment follows the base at once, and judges nothing."""
        if self.environment:
            self.happened.add("environment: cleaned")
            self.environment.follow(self.model)
            self.environment.drop_unfit()

    def fetch(self, project):
        """Let the model take what is new at a project's origin, and return the names of the new deliveries."""
        return self.model.fetch(self.inboxes[project])

    def run(self, project=FIRST, env=None, **expected):
        model, arrived = (self.environment, ()) if env else (self.model, tuple(self.fetch(project)))
        model.load()
        return self.command("run", project=project, env=env, arrived=arrived, **self.verdict(model) | expected)

    def verdict(self, model):
        """Return the exit code of a run that leaves the model as it is, and the files that it has to name."""
        concerns = {
            "held or failed": model.stuck(),
            "doubted": model.doubted(),
            "doubtful lines": model.doubtful(),
            "key read elsewhere": model.read_elsewhere(),
            "withheld rows": model.withheld(),
        }
        self.happened |= {f"run: {concern}" for concern, entries in concerns.items() if entries}
        self.happened |= {f"held: {rule}" for entry in model.stuck() for rule in entry.held_for}
        names = tuple(entry.name for entry in concerns["doubted"] + concerns["doubtful lines"])
        return {"codes": (int(any(concerns.values())),), "names": names}


class MailStory(Story):
    """A mailbox keeps every version of a name, and each is looked at once."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._unread = []

    def put(self, name, file, project=FIRST, mishap=None):
        self.inboxes[project][name] = file
        self._unread.append((name, file, mishap == "delayed"))
        return self.send(name, file, project, mishap)

    def fetch(self, project):
        unread, self._unread = sorted(self._unread, key=lambda message: name_order(message[0])), []
        return [new for name, file, delayed in unread for new in self.model.fetch({name: file}, is_delayed=delayed)]


class DatabaseStory(Story):
    """A table is read once a day, and again only while that day's snapshot is retracted, held or failed."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.today, self.table = date.fromisoformat(FIRST_DAY), vendor_file([])  # the table is None while reads fail

    def is_due(self):
        entry = self.find(f"{self.today}.parquet")
        return not entry or entry.retracted or entry in self.model.stuck()

    def fetch(self, project):
        return self.model.fetch({f"{self.today}.parquet": self.table} if self.table and self.is_due() else {})


def begin(config, origin):
    return {"mail": MailStory, "database": DatabaseStory}.get(origin, Story)(config, origin)
