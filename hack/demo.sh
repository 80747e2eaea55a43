#!/usr/bin/env bash
# Rehearses some plans, of which the last has a bucket. Then deletes keys, and gets them back from the backups.
#
#   hack/demo.sh BIN_DIR PLAN...
#
# BIN_DIR holds the commands etcdplan and keys, which is built from hack/keys.
set -euo pipefail

PATH="$(cd "$1" && pwd):$PATH"
shift
work=$(mktemp -d "${TMPDIR:-/tmp}/etcdplan-XXXXXX")
rehearsal=

# show prints a command as a user would type it.
show() { printf '\n$ %s\n' "$*" >&2; }
run() { show "$@" && "$@"; }
fail() { echo "$1" >&2 && exit 1; }

# hold starts a rehearsal, and returns once the rehearsal has printed its report and keeps its cluster running.
hold() {
  show etcdplan rehearse --hold "$@"
  rm -f "$work/output" && mkfifo "$work/output"
  etcdplan rehearse --hold "$@" >"$work/output" 2>&1 &
  rehearsal=$!
  exec 3<"$work/output"
  while IFS= read -r line <&3; do
    printf '%s\n' "$line"
    if [[ $line == 'Holding until interrupted'* ]]; then return; fi
  done
  return 1
}

# release ends the rehearsal, and fails if the rehearsal has failed.
release() {
  local pid=$rehearsal
  rehearsal=
  if [[ -n $pid ]]; then
    kill "$pid" 2>/dev/null || true
    wait "$pid"
  fi
}
trap 'release || true; rm -rf "$work"' EXIT

hold --dir "$work/live" "$@"

printf '\nAn application writes some keys, which reach the backups within 5 s.\n'
written=$(run keys "$work/live" put /shop/)
echo "$written"
before=$(run keys "$work/live" count /shop/)
echo "$before"
SECONDS=0
until [[ $(etcdplan backup list "$work/live/backups" -o json) == *"\"toRevision\": ${written##* },"* ]]; do
  if ((SECONDS > 120)); then fail "The keys have not reached the backups."; fi
  sleep 0.2
done

printf '\nSomeone deletes the keys. Then the whole cluster is lost.\n'
deletion=$(run keys "$work/live" delete /shop/)
echo "$deletion"
run keys "$work/live" count /shop/
release

printf '\nA new cluster starts from the moment before the deletion.\n'
run etcdplan backup list "$work/live/backups"
hold --dir "$work/restored" --snapshot "$work/live/backups" --time "${deletion##* }" "${@: -1}"
after=$(run keys "$work/restored" count /shop/)
echo "$after"
release

if [[ $after != "$before" ]]; then fail "The restored keys differ from the deleted keys."; fi
printf '\nEvery deleted key is back, with its value and its revision.\n'
