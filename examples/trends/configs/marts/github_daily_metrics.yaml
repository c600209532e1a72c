description: Each repository's new stars and forks on the day.
start: ${TRENDS_START:-2025-01-01}
end: ${TRENDS_END:-2025-01-31}
schedule: "0 21 * * *"
retries: {count: 5, delay: 300, backoff: false}
ready:
  all_24_hours_are_in: |
    SELECT count(DISTINCT as_of) = 24 FROM metadata.loaded
    WHERE source = 'github_events' AND as_of >= '{{ ds }}' AND as_of < '{{ ds_add(ds, 1) }}'
dashboard: GitHub on Hacker News
charts:
  - {title: New stars and forks, y: [stars, forks]}
  - {title: New stars of the leading repositories, y: stars, split: repo, top: 4, days: 28}
