# Validates the plans in a pull request, posts their diff as a comment, and rehearses each change.
# Copy this file to .github/workflows/, and set ARCHIVE and ARCHIVE_SHA256 below.
name: etcdplan

# Do not use pull_request_target, which would give a fork's files a token that can write.
# There is no `paths` filter, so that `review` and `rehearse` can be required checks. A pull request
# that a filter left out would wait for those checks for ever.
on:
  pull_request:

permissions:
  contents: read

concurrency:
  group: etcdplan-${{ github.event.pull_request.number }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash # with pipefail

env:
  PLANS: plans
  # No release is published. Set ARCHIVE to the URL at which you keep the archive from `make dist`, and
  # ARCHIVE_SHA256 to its sum in checksums.txt. Use your controller's release, so that both choose the same steps.
  ARCHIVE: https://releases.invalid/etcdplan_v0.1.0_linux_amd64.tar.gz
  ARCHIVE_SHA256: the archive's sum
  # GitHub checks out the merge commit, whose first parent is the target branch.
  BASE: HEAD^1

jobs:
  review:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    outputs:
      report: ${{ steps.report.outputs.artifact-id }}
      unchanged: ${{ steps.verdicts.outputs.unchanged }}
    steps:
    - uses: actions/checkout@v5
      with:
        # `diff` reads the history to find the steps that a suspended or rejected plan has held back.
        fetch-depth: 0
        persist-credentials: false
    - id: install
      run: |
        cd "$RUNNER_TEMP"
        curl --fail --silent --show-error --location --output etcdplan.tar.gz "$ARCHIVE"
        sha256sum --check --strict <<<"$ARCHIVE_SHA256  etcdplan.tar.gz"
        mkdir bin
        tar --extract --file etcdplan.tar.gz --directory bin etcdplan
        echo "$PWD/bin" >>"$GITHUB_PATH"
    - name: Validate
      run: etcdplan validate "$PLANS"
    # An invalid or rejected plan fails the job. The diff still runs, because it explains the failure.
    - name: Diff
      if: ${{ !cancelled() && steps.install.outcome == 'success' }}
      run: etcdplan diff --base "$BASE" -o markdown "$PLANS" | tee "$RUNNER_TEMP/diff.md" >>"$GITHUB_STEP_SUMMARY"
    - id: report
      if: ${{ !cancelled() && steps.install.outcome == 'success' }}
      uses: actions/upload-artifact@v4
      with:
        name: diff
        path: ${{ runner.temp }}/diff.md
        overwrite: true
    - id: verdicts
      run: etcdplan diff --base "$BASE" -o json "$PLANS" | jq --raw-output '"unchanged=\(.unread == [] and all(.plans[]; .verdict == "NoChange"))"' >>"$GITHUB_OUTPUT"

  # This is the only job that may write, so it checks nothing out. A fork's token cannot comment,
  # so the reviewers of a fork's pull request read the diff in the run's summary instead.
  comment:
    needs: review
    if: ${{ !cancelled() && needs.review.outputs.report && github.event.pull_request.head.repo.full_name == github.repository }}
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      pull-requests: write
    steps:
    - uses: actions/download-artifact@v5
      with:
        name: diff
    # Values reach the script as variables and files, so that a pull request cannot inject commands.
    - name: Post the diff, or update the earlier one
      env:
        GH_TOKEN: ${{ github.token }}
        NUMBER: ${{ github.event.pull_request.number }}
        COMMIT: ${{ github.event.pull_request.head.sha }}
        UNCHANGED: ${{ needs.review.outputs.unchanged }}
        MARKER: <!-- etcdplan diff -->
      run: |
        {
          printf '%s\n\n' "$MARKER"
          # A comment holds at most 65,536 characters.
          if [[ -s diff.md ]] && (($(wc -c <diff.md) < 65000)); then
            cat diff.md
          else
            echo "The diff failed, or is too long for a comment."
          fi
          printf '\nFor %s; see [the run](%s).\n' "$COMMIT" "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID"
        } >comment.md

        api=repos/$GITHUB_REPOSITORY/issues
        id=$(gh api --paginate "$api/$NUMBER/comments" \
          --jq '.[] | select(.user.login == "github-actions[bot]" and (.body | startswith(env.MARKER))) | .id' | tail -n 1)
        if [[ $id ]]; then
          gh api --silent --method PATCH "$api/comments/$id" --field body=@comment.md
        elif [[ $UNCHANGED != true ]]; then
          gh api --silent "$api/$NUMBER/comments" --field body=@comment.md
        fi

  rehearse:
    needs: review
    # A job that is skipped passes as a required check.
    if: ${{ needs.review.outputs.unchanged != 'true' }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
    - uses: actions/checkout@v5
      with:
        fetch-depth: 0
        persist-credentials: false
    # A rehearsal needs Go to build etcd.
    - uses: actions/setup-go@v6
      with:
        go-version: "1.26"
        cache: false
    - name: Install
      run: |
        cd "$RUNNER_TEMP"
        curl --fail --silent --show-error --location --output etcdplan.tar.gz "$ARCHIVE"
        sha256sum --check --strict <<<"$ARCHIVE_SHA256  etcdplan.tar.gz"
        mkdir bin
        tar --extract --file etcdplan.tar.gz --directory bin etcdplan
        echo "$PWD/bin" >>"$GITHUB_PATH"
    # The stages are the plans as the cluster gets them, with Flux's patches and variables.
    - name: Rehearse each change that can take a step
      run: |
        etcdplan diff --base "$BASE" --stages "$RUNNER_TEMP/stages" "$PLANS"
        shopt -s nullglob
        for change in "$RUNNER_TEMP"/stages/*; do
          etcdplan rehearse "$change"/*.json
        done
