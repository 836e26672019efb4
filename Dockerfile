FROM rust:1.95-slim-bookworm AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends cmake g++ make perl \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
RUN cargo build --release --locked && strip -o /kreplay target/release/kreplay

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 kreplay \
    && useradd --uid 10001 --gid 10001 --create-home kreplay
COPY --from=build /kreplay /usr/local/bin/kreplay
COPY --from=build /src/LICENSE /usr/share/doc/kreplay/LICENSE
# A number, so that Kubernetes can check runAsNonRoot.
USER 10001:10001
WORKDIR /home/kreplay
# No shell in between, so that SIGTERM reaches kreplay and it stops cleanly.
ENTRYPOINT ["kreplay"]
