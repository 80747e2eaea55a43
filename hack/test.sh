#!/usr/bin/env bash
# Runs the tests that test/slow.txt lists, or all the others. Both halves use the same pattern for a package, one with -run
# and one with -skip, so each test is in exactly one half.
# Usage: hack/test.sh fast|slow go test [FLAG...]
set -euo pipefail
cd "$(dirname "$0")/.."

half=${1-}
[[ $half == fast || $half == slow ]] || { echo "usage: $0 fast|slow go test [FLAG...]" >&2 && exit 2; }
shift

# selection PACKAGE prints the flag that selects this half's tests in a package. If the half has none, it prints nothing.
selection() {
  awk -v package="$1" -v half="$half" '
    $1 != package { next }
    NF == 1 { whole = 1; next }
    $2 ~ /^!/ { names["fast"] = names["fast"] "|" substr($2, 2); next }
    { names["slow"] = names["slow"] "|" $2 }
    END {
      # One half has the tests that are named, and the other half has the rest.
      named = whole ? "fast" : "slow"
      flag = half == named ? "-run" : "-skip"
      if (names[named] != "") print flag "=^(" substr(names[named], 2) ")$"
      else if (half != named) print "-run=."
    }' test/slow.txt
}

module=$(go list -m)
tested=$(go list -e -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./...)
# The listed packages come first, in the list's order.
packages=$(echo "${tested//$module\//}" | awk 'NF && !/^#/ && !seen[$1]++ { print $1 }' test/slow.txt -)

units=() others=()
for package in $packages; do
  case $(selection "$package"),$package in
    ,*) ;;
    -run=.,test/*) others+=("$package") ;;
    -run=.,*) units+=("./$package") ;;
    *) others+=("$package") ;;
  esac
done

status=0
if ((${#units[@]})); then "$@" "${units[@]}" || status=1; fi
# One package at a time, since each runs whole clusters whose elections suffer under load.
for package in ${others[@]+"${others[@]}"}; do
  "$@" -parallel 4 "$(selection "$package")" "./$package" || status=1
done
exit "$status"
