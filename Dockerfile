FROM rust:1.95-slim-bookworm AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends cmake g++ make perl \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
RUN cargo build --release --locked && strip target/release/kreplay

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home kreplay
COPY --from=build /src/target/release/kreplay /usr/local/bin/kreplay
USER 10001
WORKDIR /home/kreplay
# No shell in between, so that SIGTERM reaches kreplay and it stops cleanly.
ENTRYPOINT ["kreplay"]
