"""What a site's quality rules say of its deliveries."""

import yaml

from tallybook.load.asset_checks import CHECKS, Inspector, checks_of
from tallybook.load.run import open_source
from tallybook.project import Project


def verdicts(site, sqn=1):
    """By the name of each rule's check."""
    project = Project(site.root)
    source = project.source("t")
    with open_source(project, source) as run:
        inspector, delivery = Inspector(project, project.source("t"), run), run.log.timeline.by_sqn[sqn]
        checks = (check for check in checks_of(source) if check not in CHECKS)
        return {check.name: check.judge(inspector, delivery, run.log.timeline.status(delivery)) for check in checks}


def offenders(site, sqn=1):
    return {name: (found.outcome, found.counts["offending"]) for name, found in verdicts(site, sqn).items()}


def other_source(site, name, files=(), **entries):
    """A source keyed by an integer, `no`. `files` has the keys for each day of January 2024."""
    config = {"files": f"{name}/*.csv", "key": "no", "columns": {"no": "integer"}} | entries
    (site.root / f"configs/{name}.yaml").write_text(yaml.safe_dump(config))
    (site.root / name).mkdir(exist_ok=True)
    for day, keys in dict(files).items():
        (site.root / name / f"2024-01-{day:02}.csv").write_text("no\n" + "".join(f"{key}\n" for key in keys))
