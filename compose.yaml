# Production on one machine. See docs/production.md.
name: tallybook

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?set it in .env}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?set it in .env}

x-tallybook: &tallybook
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]
  logging: {driver: local}  # which rotates
  env_file: [{path: sources.env, required: false}]  # what your configs and alerts read as ${NAME}
  environment: &environment
    <<: *s3-keys
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_DEFAULT_REGION: us-east-1
    TALLYBOOK_LAKE: s3://tallybook/lake
    TALLYBOOK_WAREHOUSE: postgresql://tallybook@postgres/tallybook
    TALLYBOOK_CONSOLE_URL: ${CONSOLE_URL:-http://127.0.0.1:3001}
    PGPASSWORD: ${POSTGRES_TALLYBOOK_PASSWORD:?set it in .env}
  depends_on:
    postgres: {condition: service_healthy}
    s3: {condition: service_healthy}

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_ADMIN_PASSWORD:?set it in .env}
      POSTGRES_TALLYBOOK_PASSWORD: ${POSTGRES_TALLYBOOK_PASSWORD:?set it in .env}
    ports: ["127.0.0.1:5432:5432"]
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./deploy/roles.sql:/docker-entrypoint-initdb.d/roles.sql:ro
    healthcheck:
      # Over TCP, which stays closed until roles.sql has run.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, postgres]
      interval: 5s
      start_period: 1m

  s3:
    image: chrislusf/seaweedfs:4.48
    command: [mini, -dir=/data, -bucket=tallybook, -master.telemetry=false, -admin.ui=false, -webdav=false]
    restart: unless-stopped
    environment: *s3-keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 1m

  webserver:
    <<: *tallybook
    command: [serve, webserver, --host, 0.0.0.0]
    ports: ["127.0.0.1:3000:3000"]  # the UI has no login
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:3000/server_info')"]
      start_period: 1m

  console:
    <<: *tallybook
    command: [console, --host, 0.0.0.0]
    environment:
      <<: *environment
      TALLYBOOK_CONSOLE_PASSWORD: ${CONSOLE_PASSWORD:?set it in .env}
    ports: ["127.0.0.1:3001:3001"]
    healthcheck:
      test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1:3001'); c.request('GET', '/'); assert c.getresponse().status == 401"]
      start_period: 1m

  daemon:
    <<: *tallybook
    command: [serve, daemon]
    healthcheck:
      test: [CMD, tallybook, serve, health]
      interval: 1m
      start_period: 2m

volumes:
  postgres:
  s3:
