description: The day's stories that link to a GitHub repository, from Google's public copy of Hacker News.
start: ${TRENDS_START:-2025-01-01}
end: ${TRENDS_END:-2025-01-31}
schedule: "0 21 * * *"
retries: {count: 5, delay: 300, backoff: false}
dialect: bigquery
ready:
  stories_are_in: |
    SELECT MAX(item.timestamp) >= '{{ ds_add(ds, 1) }}' FROM `bigquery-public-data.hacker_news.full` AS item
