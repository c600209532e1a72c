description: The day's stories that link to a GitHub repository.
start: ${TRENDS_START:-2025-01-01}
end: ${TRENDS_END:-2025-01-31}
schedule: "0 21 * * *"
retries: {count: 5, delay: 300, backoff: false}
ready:
  stories_are_in: |
    SELECT count(*) > 0 FROM metadata.loaded
    WHERE source = 'hackernews_stories' AND as_of >= '{{ ds }}' AND as_of < '{{ ds_add(ds, 1) }}'
dashboard: GitHub on Hacker News
charts:
  - {title: Points for stories about repositories, kind: bar, y: score}
  - {title: Top submitters, kind: bar, x: submitter, y: score, days: 7, top: 7}
