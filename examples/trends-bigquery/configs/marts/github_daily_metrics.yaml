description: Each repository's new stars and forks on the day, from GH Archive (gharchive.org).
start: ${TRENDS_START:-2025-01-01}
end: ${TRENDS_END:-2025-01-31}
schedule: "0 21 * * *"
retries: {count: 5, delay: 300, backoff: false}
dialect: bigquery
ready:
  all_24_hours_are_in: |
    SELECT COUNT(DISTINCT EXTRACT(HOUR FROM created_at)) = 24 FROM `githubarchive.day.{{ ds_nodash }}`
