# Values for Dagster's Helm chart: a pod for each run. Never run on a cluster; see docs/production.md.
# Change the image, the database's host and the bucket. Both secrets are yours to make.
global:
  postgresqlSecretName: tallybook-postgres  # with the key postgresql-password
  dagsterHome: /project/data  # the one folder that the image's user may write in
generatePostgresqlPasswordSecret: false

dagster-user-deployments:
  deployments:
    - name: tallybook
      image: &image  # built with --target kubernetes --build-arg EXTRAS=k8s
        repository: registry.example.com/tallybook
        tag: "1"
        pullPolicy: IfNotPresent
      dagsterApiGrpcArgs: [--module-name, tallybook.orchestration.location]
      port: 3030
      includeConfigInLaunchedRuns: {enabled: true}  # a run's pod gets the same variables and secrets
      env:
        - {name: TALLYBOOK_PROJECT, value: /project}
        - {name: TALLYBOOK_LAKE, value: "s3://tallybook/lake"}
        - {name: TALLYBOOK_WAREHOUSE, value: "postgresql://tallybook@db.example.com/tallybook"}
        - name: PGPASSWORD
          valueFrom:
            secretKeyRef: {name: tallybook-postgres, key: postgresql-password}
      envSecrets: &secrets
        - name: tallybook-env  # AWS's variables, and what your configs and alerts read as ${NAME}

dagsterWebserver:
  image: *image  # so that every part has the same Dagster
  envSecrets: *secrets
  service: {type: ClusterIP, port: 3000}  # the UI has no login
  readinessProbe:
    httpGet: {path: /server_info, port: 3000}

dagsterDaemon:
  image: *image
  envSecrets: *secrets
  runMonitoring:  # fails a run whose pod has died, after which the sensor asks for its work again
    enabled: true
    pollIntervalSeconds: 30
    startTimeoutSeconds: 600
    maxResumeRunAttempts: 0

runLauncher:
  type: K8sRunLauncher
  config:
    k8sRunLauncher:
      imagePullPolicy: IfNotPresent
      runK8sConfig:
        containerConfig:
          resources:
            requests: {cpu: "1", memory: 2Gi}
        jobSpecConfig: {ttlSecondsAfterFinished: 3600}

concurrency:
  enabled: true
  runs: {maxConcurrentRuns: 32}

postgresql:
  enabled: false  # Dagster's state goes to the schema dagster of Tallybook's own database
  postgresqlHost: db.example.com
  postgresqlUsername: tallybook
  postgresqlDatabase: tallybook
  postgresqlScheme: postgresql+psycopg2  # on SQLAlchemy's default driver, Dagster cannot write events
  postgresqlParams:
    options: -csearch_path=dagster -cTimeZone=UTC -cDateStyle=ISO

computeLogManager:
  type: S3ComputeLogManager
  config:
    s3ComputeLogManager: {bucket: tallybook, prefix: lake/dagster-logs}

retention:
  enabled: true
  sensor:
    purgeAfterDays: {skipped: 1}

telemetry:
  enabled: false
