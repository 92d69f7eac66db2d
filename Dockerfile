# The builder's C library must be no newer than the runtime's.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-trixie
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian13:nonroot

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
# First only the dependencies, in a layer that lasts until the manifests change.
COPY Cargo.toml Cargo.lock ./
COPY xtask/Cargo.toml xtask/
RUN mkdir src benches xtask/src \
    && touch src/lib.rs xtask/src/lib.rs benches/pipeline.rs benches/check.rs \
    && echo 'fn main() {}' > src/main.rs \
    && cargo build --locked --release --package service-catalog --lib
COPY src src
RUN touch src/lib.rs src/main.rs && cargo build --locked --release --package service-catalog

FROM ${RUNTIME_IMAGE}
# The original's path, so that only the image of its Deployment has to change.
COPY --from=build /src/target/release/service-catalog /opt/services/service-catalog
USER 65532:65532
ENTRYPOINT ["/opt/services/service-catalog"]
