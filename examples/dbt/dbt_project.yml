name: example
profile: example
flags:
  send_anonymous_usage_stats: false
