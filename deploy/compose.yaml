# Runs two ferrodex replicas behind nginx, with one PostgreSQL database. docs/team.md explains how to set it up.
name: ferrodex

x-replica: &replica
  image: ferrodex:local
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  pull_policy: build
  restart: unless-stopped
  # Keep this longer than `shutdownTimeoutMs` in config.json, so that running turns can finish before Docker kills them.
  stop_grace_period: 150s
  depends_on:
    postgres:
      condition: service_healthy
  env_file: providers.env
  environment:
    FERRODEX_DATABASE_URL: postgres://ferrodex:${POSTGRES_PASSWORD:?set it in deploy/.env}@postgres/ferrodex
    FERRODEX_PUBLIC_HOST: ${FERRODEX_PUBLIC_HOST:?set it in deploy/.env}
    FERRODEX_ADMIN_TOKEN: ${FERRODEX_ADMIN_TOKEN:?set it in deploy/.env}
    FERRODEX_LOG_FORMAT: json
  volumes:
    - ./config.json:/var/lib/ferrodex/config.json:ro
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  replica-a: *replica
  replica-b: *replica

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: ferrodex
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, ferrodex]
      interval: 2s
      retries: 30

  nginx:
    image: nginx:stable
    restart: unless-stopped
    depends_on: [replica-a, replica-b]
    ports:
      - "443:8443"
      # This port serves plain HTTP, for a load balancer on this machine that terminates TLS itself.
      - "127.0.0.1:8080:8080"
    volumes:
      - ./nginx.conf:/etc/nginx/conf.d/default.conf:ro
      - ./tls:/etc/nginx/tls:ro
    # nginx buffers large request bodies in this folder. They contain conversations, so they are kept off the disk.
    tmpfs: [/var/cache/nginx]

volumes:
  database:
