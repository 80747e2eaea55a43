#!/usr/bin/env bash
# Builds Flux's source and kustomize controllers for the tests, once, and prints the
# directory that holds them in bin/ and their CRDs in crds/.
# Each is built in a scratch module, so that its dependencies stay out of go.mod.
set -euo pipefail

version=v1.9.6
cache=${XDG_CACHE_HOME:-$HOME/.cache}
[[ $OSTYPE == darwin* ]] && cache=$HOME/Library/Caches
prefix=$cache/etcdplan/flux-$version

export CGO_ENABLED=0 GOWORK=off
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# build CONTROLLER [MODULE=MODULE@VERSION...]
# Go ignores the replacements in a dependency's go.mod, so they are repeated here.
build() (
  name=$1
  module=github.com/fluxcd/$name
  shift
  [[ -x $prefix/bin/$name ]] && exit
  echo "Building $name $version; this takes some minutes, once."
  mkdir -p "$scratch/$name" "$prefix/bin" "$prefix/crds"
  cd "$scratch/$name"
  go mod init scratch
  for replacement in "$@"; do
    go mod edit -replace "$replacement"
  done
  go get -tool "$module@$version"
  install -m 0644 "$(go list -m -f '{{.Dir}}' "$module")"/config/crd/bases/*.yaml "$prefix/crds"
  # Renamed last, so that an interrupted build leaves nothing that looks finished.
  go build -ldflags '-s -w' -o "$prefix/bin/$name.new" "$module"
  mv "$prefix/bin/$name.new" "$prefix/bin/$name"
)

digest=github.com/opencontainers/go-digest
digest=$digest=$digest@v1.0.1-0.20220411205349-bde1400a84be
artifact=github.com/fluxcd/pkg/artifact
artifact=$artifact=$artifact@v0.18.0

build kustomize-controller "$digest" >&2
build source-controller "$digest" "$artifact" >&2
echo "$prefix"
