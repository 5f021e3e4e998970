# Two replicas on one PostgreSQL, behind nginx. docs/team.md has the steps.
name: ferrodex

x-replica: &replica
  image: ferrodex:local
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  pull_policy: build
  restart: unless-stopped
  # Longer than `shutdownTimeoutMs`, so that running turns finish.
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
      # Plain HTTP, for a balancer on this machine that ends TLS itself.
      - "127.0.0.1:8080:8080"
    volumes:
      - ./nginx.conf:/etc/nginx/conf.d/default.conf:ro
      - ./tls:/etc/nginx/tls:ro
    # A large request waits here, and it holds a conversation.
    tmpfs: [/var/cache/nginx]

volumes:
  database:
