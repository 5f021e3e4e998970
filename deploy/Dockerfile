# Build from the root of the repository: docker build -f deploy/Dockerfile .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --profile dist --locked -p ferrodex

FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --system --uid 10100 --create-home --home-dir /var/lib/ferrodex ferrodex
COPY --from=build /src/target/dist/ferrodex /usr/local/bin/ferrodex
USER ferrodex
# This folder holds the mounted config.json and some caches. With PostgreSQL, it needs no persistent volume.
ENV FERRODEX_HOME=/var/lib/ferrodex
EXPOSE 10100
HEALTHCHECK --interval=5s --start-period=15s CMD ["ferrodex", "ready"]
ENTRYPOINT ["ferrodex"]
CMD ["serve"]
