#!/usr/bin/env bash
# Runs the tests that test/slow.txt lists, or all the others. Both halves use one pattern for a package, one with -run and
# one with -skip, so each test is in exactly one half.
# Usage: hack/test.sh fast|slow go test [FLAG...]
set -euo pipefail
cd "$(dirname "$0")/.."

case ${1-} in
  fast) choose=-skip ;;
  slow) choose=-run ;;
  *) echo "usage: $0 fast|slow go test [FLAG...]" >&2 && exit 2 ;;
esac
half=$1
shift

# slow_tests PACKAGE prints a pattern for the package's slow tests. It prints . for all, and nothing for none.
slow_tests() {
  awk -v package="$1" '
    $1 == package && NF == 1 { all = 1 }
    $1 == package && NF > 1 { names = names "|" $2 }
    END { if (all) print "."; else if (names) print "^(" substr(names, 2) ")$" }' test/slow.txt
}

module=$(go list -m)
packages=$(go list -e -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./...)
units=() others=()
for package in $packages; do
  package=${package#"$module"/}
  case $half,$(slow_tests "$package"),$package in
    fast,.,* | slow,,*) ;; # the other half has the whole package
    *,,test/*) others+=("$package") ;;
    *,,*) units+=("./$package") ;;
    *) others+=("$package") ;;
  esac
done

status=0
if ((${#units[@]})); then "$@" "${units[@]}" || status=1; fi
# One package at a time, since each runs whole clusters whose elections suffer under load.
for package in ${others[@]+"${others[@]}"}; do
  "$@" -parallel 4 "$choose=$(slow_tests "$package")" "./$package" || status=1
done
exit "$status"
