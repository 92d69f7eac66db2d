name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v3
      - run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      - run: sudo apt-get update
      - run: cargo fmt --check
      - run: cargo clippy --locked --all-targets -- -D warnings
      - run: cargo test --locked
      - run: cargo xtask demo --once
      - run: .ci/lint
      - run: .ci/package
      - name: Check the dependencies for advisories
        run: '"$(cargo xtask tool cargo-deny)" check advisories'

  image:
    if: github.ref_type == 'tag'
    needs: test
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
      TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
      - name: Build and push
        run: |
          version=${GITHUB_REF_NAME#v}
          # The chart takes the tag's version, which must not be below the one that users have.
          printf '%s\n' "$(sed -n 's/^version: //p' charts/catalog/Chart.yaml)" "$version" | sort --version-sort --check
          image=ghcr.io/${GITHUB_REPOSITORY,,}:$version-$ARCH
          docker build --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" --tag "$image" .
          test "$(docker run --rm "$image" --version)" = "service-catalog $version"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$image"

  publish:
    needs: image
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    env:
      TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
      - name: Publish the image for both architectures, and the chart
        run: |
          version=${GITHUB_REF_NAME#v}
          image=ghcr.io/${GITHUB_REPOSITORY,,}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker buildx imagetools create --tag "$image:$version" "$image:$version-amd64" "$image:$version-arm64"
          sed -i "s|repository: service-catalog$|repository: $image|" charts/catalog/values.yaml
          helm package charts/catalog --version "$version" --app-version "$version"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm push catalog-*.tgz "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
