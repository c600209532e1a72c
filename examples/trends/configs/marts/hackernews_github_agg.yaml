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
  - title: Stories
    kind: table
    description: Each repository's new stars and forks in the last 1, 7 and 28 days.
    links: [story, repository]
    y: score
    top: 500
    sql: |
      SELECT
        score, url AS repository,
        stars_last_1_day AS stars_1d, stars_last_7_days AS stars_7d, stars_last_28_days AS stars_28d,
        forks_last_1_day AS forks_1d, forks_last_7_days AS forks_7d, forks_last_28_days AS forks_28d,
        submitter, 'https://news.ycombinator.com/item?id=' || story_id AS story
      FROM marts.hackernews_github_agg WHERE date = '{{ ds }}'
  - title: The day on Hacker News
    kind: number
    y: [stories, repositories, points, their_new_stars]
    sql: |
      SELECT sum(stories) AS stories, count(*) AS repositories, sum(points) AS points, sum(stars) AS their_new_stars
      FROM (
        SELECT count(*) AS stories, sum(score) AS points, max(stars_last_1_day) AS stars
        FROM marts.hackernews_github_agg WHERE date = '{{ ds }}' GROUP BY url
      ) AS repos
