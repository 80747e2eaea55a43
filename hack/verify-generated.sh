#!/usr/bin/env bash
# Fails if `make generate` would change anything. It generates into a copy, so it
# neither touches the working tree nor cares whether that is committed.
# Usage, from the repository's root: hack/verify-generated.sh CONTROLLER_GEN
set -euo pipefail

root=$PWD
controller_gen=$root/$1
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT

cp -R go.mod go.sum api config controllers hack internal "$copy"
cd "$copy"
# Removed first, so that a file which is no longer generated shows up too.
rm -rf config/crd/bases/*.yaml config/monitoring/rules.yaml config/rbac/role.yaml config/schema
"$root/hack/generate.sh" "$controller_gen"

if ! diff -ru "$root/api" api || ! diff -ru "$root/config" config; then
  echo "Generated files are out of date; run 'make generate'." >&2
  exit 1
fi
