description: Hacker News stories, one file a day, in the form of Algolia's search API (hn.algolia.com).
api:
  url: ${HN_API_URL:-https://hn.algolia.com}/api/v1/search_by_date
  every: day
  start: ${TRENDS_START:-2025-01-01}
  end: ${TRENDS_END:-2025-01-31}
  delay: 72000  # a day is fetched once, so wait until 20:00 for its scores to settle
  params:
    tags: story
    hitsPerPage: 1000
    numericFilters: "created_at_i>={start:epoch},created_at_i<{end:epoch}"
  paging: {by: page, first: 0}
  total: nbHits
  cap: 1000
format: {records: hits}
load: delta
key: story_id
ignore: [title, created_at, updated_at, num_comments, story_id, story_text, children, _tags, _highlightResult*]
columns:
  story_id: {type: integer, from: objectID}
  submitter: {type: text, from: author}
  url: {type: text, optional: true}  # a question has none
  score: {type: integer, from: points}
  created_at: {type: timestamp, from: created_at_i, format: epoch_seconds, required: true}
