# Batchyard on one machine, for a cluster that is elsewhere. See docs/operators/install.md.
name: batchyard

x-batchyard: &batchyard
  image: batchyard:0.2.0
  pull_policy: never
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 60s
  env_file: [{path: .env, required: false}] # any further settings
  environment:
    BATCHYARD_SECRET_KEY: ${BATCHYARD_SECRET_KEY:?set it to 50 or more random characters}
    BATCHYARD_DATABASE_URL: postgresql://batchyard:${POSTGRES_PASSWORD:?set it to random letters and digits}@postgres/batchyard
    BATCHYARD_BROKER_URL: redis://redis/0
    BATCHYARD_KUBECONFIG: /etc/batchyard/kubeconfig
  volumes:
    - state:/var/lib/batchyard
    # A folder, so that a token file that is replaced in it is seen.
    - ${CONFIG_FOLDER:?set it to a folder with a file named kubeconfig}:/etc/batchyard:ro
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as it; it.urlopen('http://127.0.0.1:8470/readyz', timeout=5)"]
    interval: 15s
    start_period: 60s

services:
  migrate:
    <<: *batchyard
    build: {context: .., dockerfile: deploy/Dockerfile}
    pull_policy: build
    command: [manage, migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck: {disable: true}

  web:
    <<: *batchyard
    command: [serve, web, --bind, "0.0.0.0:8470"]
    ports: ["127.0.0.1:8470:8470"]

  scheduler:
    <<: *batchyard
    command: [serve, scheduler, --health, "127.0.0.1:8470"]

  worker:
    <<: *batchyard
    command: [serve, worker, --health, "127.0.0.1:8470"]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: batchyard
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP: the server that sets up a new database listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, batchyard]
      interval: 5s
      start_period: 60s

  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, ""] # messages only wake a process up, so Redis needs no persistence
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

volumes:
  database:
  state:
