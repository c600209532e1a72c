"""Where a life has got to, as the model sees it. Nothing here runs Tallybook."""

import yaml

from machine.actions import FIRST, SECOND, Command, Write
from machine.decisions import Model
from machine.outputs import Outputs


class Story:
    def __init__(self, config):
        self.source, self.model = "t", Model(config)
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
        return Write(self.config_path(project), text)

    def put(self, name, file, project=FIRST):
        self.inboxes[project][name] = file
        return Write(f"{project}/inbox/{name}", file.text())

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

    def run(self, project=FIRST, env=None):
        model = self.environment if env else self.model
        inbox = self.inboxes[project] if not env else {}
        arrived = tuple(model.unfetched(inbox))
        model.fetch(inbox)
        model.load()
        return self.command("run", project=project, env=env, arrived=arrived, **self.verdict(model))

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
        names = tuple(entry.name for entry in concerns["doubted"] + concerns["doubtful lines"])
        return {"codes": (int(any(concerns.values())),), "names": names}
