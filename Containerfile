FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out

FROM docker.io/library/debian:bookworm-slim
# The account and the programs' paths are those of Nodepool's image, which this one can replace.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/nodepool nodepool \
    && ln -s slipway /usr/local/bin/nodepool \
    && ln -s slipway /usr/local/bin/nodepool-launcher
COPY --from=build /out/bin/slipway /usr/local/bin/
COPY LICENSE /usr/share/doc/slipway/copyright
USER 10001
EXPOSE 8005
CMD ["slipway", "launcher", "-f"]
