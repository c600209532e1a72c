description: Each repository's new stars and forks in the 1, 7 and 28 days that end on the day.
start: ${TRENDS_SUMS_START:-2025-01-28}  # 27 days after the daily metrics
end: ${TRENDS_END:-2025-01-31}
schedule: "0 21 * * *"
retries: {count: 5, delay: 300, backoff: false}
look_back: 27
dashboard: GitHub on Hacker News
charts:
  - {title: Most starred this week, kind: bar, x: repo, y: stars_last_7_days, top: 7}
  - {title: Most forked in four weeks, kind: bar, x: repo, y: forks_last_28_days, top: 7}
