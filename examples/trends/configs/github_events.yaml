description: Public GitHub events, one file an hour, in the form of GH Archive (gharchive.org).
files: ${GH_ARCHIVE_URL:-https://data.gharchive.org}/%Y-%m-%d-%-H.json.gz
start: ${TRENDS_START:-2025-01-01}  # after May 2025 the feed misses many events: see README.md
end: ${TRENDS_END:-2025-01-31}T23:00
load: append  # an event can come twice, even in two files; the marts count its id once
ignore: [actor*, org*, payload*, public, repo.id, repo.url]  # these stay in the raw files
columns:
  id: {type: text, required: true}
  type: {type: text, required: true}
  repo: {type: text, from: repo.name, case: lower}  # GitHub's names ignore letter case
  created_at: {type: timestamp, required: true}
