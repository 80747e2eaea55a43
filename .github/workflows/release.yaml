# Builds a release from a tag such as v1.2.3, and publishes it. See docs/internals/releasing.md.
name: release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

# Each job asks for the one permission that it needs. The jobs that can write run none of the repository's code.
permissions: {}

concurrency:
  group: release-${{ github.ref }}

defaults:
  run:
    shell: bash # with pipefail

env:
  VERSION: ${{ github.ref_name }}
  # The host of GitHub's container registry, which differs between GitHub's editions and is in no context.
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
    outputs:
      packages: ${{ steps.names.outputs.packages }}
    steps:
    - id: names
      name: Check the tag, and name the packages
      run: |
        number='(0|[1-9][0-9]*)'
        label="($number|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
        if [[ ! $VERSION =~ ^v$number\.$number\.$number(-$label(\.$label)*)?$ ]]; then
          echo "::error::The tag is not a version; use a tag such as v1.2.3 or v1.2.3-rc.1."
          exit 1
        fi
        if [[ ! $REGISTRY =~ ^[a-z0-9.-]+(:[0-9]+)?$ ]]; then
          echo "::error::Set the repository's variable REGISTRY to the host of GitHub's container registry, with no path."
          exit 1
        fi
        echo "packages=$REGISTRY/${GITHUB_REPOSITORY,,}" >>"$GITHUB_OUTPUT"
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
    - uses: actions/setup-go@v6
      with:
        # The latest patch of Go, and no cache that another run could have written.
        go-version: "1.26"
        check-latest: true
        cache: false
    - name: Build
      env:
        PACKAGES: ${{ steps.names.outputs.packages }}
      run: |
        make dist VERSION="$VERSION" REPOSITORY="$PACKAGES/etcdplan-controller" \
          SOURCE_URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$VERSION"
    - name: Run the tour with the released command
      run: |
        tar --extract --file "bin/dist/$VERSION/etcdplan_${VERSION}_linux_amd64.tar.gz" --directory "$RUNNER_TEMP" etcdplan
        cd "$RUNNER_TEMP"
        [[ $(./etcdplan --version) == *" $VERSION" ]]
        ./etcdplan rehearse --tour
    - uses: actions/upload-artifact@v4
      with:
        name: dist
        path: bin/dist/${{ github.ref_name }}
        if-no-files-found: error

  packages:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      packages: write
    steps:
    - uses: actions/download-artifact@v5
      with:
        name: dist
    # The image goes first, because the chart names it. The chart and the manifests pin its digest.
    - name: Push the image and the chart
      env:
        PACKAGES: ${{ needs.build.outputs.packages }}
        TOKEN: ${{ github.token }}
      run: |
        sha256sum --check --strict checksums.txt
        skopeo login --username "$GITHUB_ACTOR" --password-stdin "$REGISTRY" <<<"$TOKEN"
        skopeo copy --all --preserve-digests "oci-archive:etcdplan-controller_$VERSION.tar:$VERSION" \
          "docker://$PACKAGES/etcdplan-controller:$VERSION"
        helm registry login --username "$GITHUB_ACTOR" --password-stdin "$REGISTRY" <<<"$TOKEN"
        helm push "etcdplan-${VERSION#v}.tgz" "oci://$PACKAGES/charts"

  release:
    needs: [build, packages]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
    - uses: actions/download-artifact@v5
      with:
        name: dist
    - name: Create the release, with every file
      env:
        PACKAGES: ${{ needs.build.outputs.packages }}
        GH_TOKEN: ${{ github.token }}
      run: |
        sha256sum --check --strict checksums.txt
        prerelease=false
        if [[ $VERSION == *-* ]]; then prerelease=true; fi
        gh release create "$VERSION" ./* --repo "$GITHUB_REPOSITORY" --verify-tag --title "$VERSION" \
          --prerelease="$prerelease" --notes-file - <<NOTES
        Read [the changelog]($GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$VERSION/CHANGELOG.md) before you upgrade.

        - Image: \`$PACKAGES/etcdplan-controller:$VERSION\`
        - Chart: \`oci://$PACKAGES/charts/etcdplan\`, version \`${VERSION#v}\`
        NOTES
