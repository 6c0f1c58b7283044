# A tag such as v0.2.0 publishes the image and the chart to this repository's container registry,
# and the wheel and the chart to its release page.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yaml

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: azure/setup-helm@v4

      - name: Build the wheel, and check that the tag is its version and the chart's
        run: |
          version=${GITHUB_REF_NAME#v}
          python -m pip wheel --no-deps --wheel-dir dist .
          test -f "dist/restow-$version-py3-none-any.whl"
          grep -Fx "version: $version" deploy/chart/Chart.yaml
          grep -Fx "appVersion: $version" deploy/chart/Chart.yaml
          echo "VERSION=$version" >> "$GITHUB_ENV"
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >> "$GITHUB_ENV"

      - name: Log in to the registry
        run: |
          echo "$GH_TOKEN" | docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin
          echo "$GH_TOKEN" | helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin

      - name: Publish the image
        run: >
          docker buildx build --push --platform linux/amd64,linux/arm64 --tag "$IMAGE:v$VERSION"
          --build-arg "VERSION=$VERSION" --build-arg "REVISION=$GITHUB_SHA"
          --build-arg "SOURCE=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .

      - name: Publish the chart, with that image as its default
        run: |
          sed -i "s|^  repository: restow$|  repository: $IMAGE|" deploy/chart/values.yaml
          helm template deploy/chart | grep -F "$IMAGE:v$VERSION"
          helm package deploy/chart --destination dist
          helm push "dist/restow-$VERSION.tgz" "oci://$IMAGE/charts"

      - name: Publish the release page
        run: |
          awk -v heading="## $VERSION" '/^## / { inside = ($0 == heading); next } inside' CHANGELOG.md > notes.md
          test -s notes.md
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --title "Restow $VERSION" --notes-file notes.md
