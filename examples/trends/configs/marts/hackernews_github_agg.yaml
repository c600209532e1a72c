description: GitHub on Hacker News. Each story, with its repository's new stars and forks.
start: ${TRENDS_SUMS_START:-2025-01-28}
end: ${TRENDS_END:-2025-01-31}
schedule: "0 21 * * *"
retries: {count: 5, delay: 300, backoff: false}
checks:
  day_was_written: |
    SELECT count(*) = (SELECT count(*) FROM marts.hackernews_agg WHERE date = '{{ ds }}') AND count(*) > 0
    FROM marts.hackernews_github_agg WHERE date = '{{ ds }}'
dashboard: GitHub on Hacker News
charts:
  - title: Top stories
    kind: table
    columns: [url, submitter, score, stars_last_1_day, stars_last_7_days, stars_last_28_days, forks_last_28_days]
    links: url
    y: score
    top: 10
  - title: The latest day on Hacker News
    kind: number
    y: [stories, repositories, points, their_new_stars]
    sql: |
      SELECT sum(stories) AS stories, count(*) AS repositories, sum(points) AS points, sum(stars) AS their_new_stars
      FROM (
        SELECT count(*) AS stories, sum(score) AS points, max(stars_last_1_day) AS stars
        FROM marts.hackernews_github_agg WHERE date = '{{ ds }}' GROUP BY url
      ) AS repos
