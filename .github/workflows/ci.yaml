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

  install:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: helm/kind-action@v1
        with:
          cluster_name: catalog
      - name: Install the built image, and run helm test
        run: |
          docker build --tag service-catalog:ci .
          kind load docker-image --name catalog service-catalog:ci
          helm install catalog charts/catalog -n catalog --create-namespace --set webhook.image.tag=ci --wait
          helm test catalog -n catalog --logs
      - if: failure()
        run: |
          kubectl -n catalog describe pods
          kubectl -n catalog logs -l app.kubernetes.io/name=service-catalog --prefix --tail 100

  program:
    if: github.ref_type == 'tag'
    needs: [test, install]
    strategy:
      matrix:
        include:
          - {platform: linux-amd64, runner: ubuntu-22.04}
          - {platform: linux-arm64, runner: ubuntu-22.04-arm}
          - {platform: darwin-amd64, runner: macos-15-intel}
          - {platform: darwin-arm64, runner: macos-15}
    runs-on: ${{ matrix.runner }}
    env:
      PLATFORM: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Build, try and pack
        run: |
          cargo build --locked --release --bin service-catalog
          cp target/release/service-catalog .
          test "$(./service-catalog --version)" = "service-catalog ${GITHUB_REF_NAME#v}"
          ./service-catalog check --catalog examples/catalog.yaml examples/instance.yaml
          # A copy, since krew unpacks no links.
          cp service-catalog kubectl-catalog
          tar -czf "service-catalog-$PLATFORM.tar.gz" service-catalog kubectl-catalog LICENSE
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.platform }}
          path: service-catalog-*.tar.gz

  image:
    if: github.ref_type == 'tag'
    needs: [test, install]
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
          image=ghcr.io/${GITHUB_REPOSITORY,,}:$version-$ARCH
          docker build --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" --tag "$image" .
          test "$(docker run --rm "$image" --version)" = "service-catalog $version"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$image"

  publish:
    needs: [image, program]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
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
          runbooks=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/docs/runbooks.md
          sed -i "s|runbookUrl: docs/runbooks.md$|runbookUrl: $runbooks|" charts/catalog/values.yaml
          helm package charts/catalog
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm push catalog-*.tgz "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
      - uses: actions/download-artifact@v7
        with:
          path: dist
          merge-multiple: true
      - name: Publish the program
        run: |
          (cd dist && sha256sum -- *.tar.gz >SHA256SUMS)
          .ci/krew "$GITHUB_REF_NAME" "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" dist >dist/catalog.yaml
          GH_TOKEN=$TOKEN gh release create "$GITHUB_REF_NAME" dist/* --notes "See CHANGELOG.md for the upgrade steps."
