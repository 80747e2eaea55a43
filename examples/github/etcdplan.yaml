# Copy to .github/workflows/. It validates the plans, comments their diff, and rehearses each change.
name: etcdplan

# Not pull_request_target, which would hand a fork's files a token that can write.
on:
  pull_request:
    paths: ["plans/**"]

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
  # Pin this to the version of your controller, so that both run the same planner.
  ETCDPLAN: github.com/etcdplan/etcdplan/cmd/etcdplan@latest
  # What is checked out is the merge, so its first parent is the target branch.
  BASE: HEAD^1

jobs:
  review:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    outputs:
      report: ${{ steps.report.outputs.artifact-id }}
    steps:
    - uses: actions/checkout@v5
      with:
        fetch-depth: 2
        persist-credentials: false
    - uses: actions/setup-go@v6
      with:
        go-version: "1.26"
        cache: false
    - id: install
      run: go install "$ETCDPLAN"
    - name: Validate
      run: etcdplan validate "$PLANS"
    # An invalid or refused plan fails the job, but its report is the one most worth reading.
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

  # The only job that may write, so it checks nothing out. A fork's token cannot
  # comment, and its reviewers read the diff in the run's summary instead.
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
    # Values reach the script as variables and files, never as its text.
    - name: Post the diff, or update the earlier one
      env:
        GH_TOKEN: ${{ github.token }}
        NUMBER: ${{ github.event.pull_request.number }}
        COMMIT: ${{ github.event.pull_request.head.sha }}
        MARKER: <!-- etcdplan diff -->
      run: |
        {
          printf '%s\n\n' "$MARKER"
          # A comment holds 65,536 characters.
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
        else
          gh api --silent "$api/$NUMBER/comments" --field body=@comment.md
        fi

  rehearse:
    needs: review
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
    - uses: actions/checkout@v5
      with:
        fetch-depth: 2
        persist-credentials: false
    - uses: actions/setup-go@v6
      with:
        go-version: "1.26"
        cache: false
    - run: go install "$ETCDPLAN"
    # A rehearsal takes one plan, so a file or a kustomization that holds several is only named.
    - name: Rehearse each plan that has steps
      run: |
        etcdplan diff --base "$BASE" -o json "$PLANS" |
          jq '.plans | group_by(.source)[] | select(any(.steps != []))' >"$RUNNER_TEMP/sources.json"
        jq --raw-output 'select(length > 1) | "::warning::Not rehearsed, since it holds several plans: " + (.[0].source | @json)' "$RUNNER_TEMP/sources.json"
        jq --join-output 'select(length == 1) | .[0].source + "\u0000"' "$RUNNER_TEMP/sources.json" |
          xargs --null --no-run-if-empty --max-args=1 etcdplan rehearse --base "$BASE" --
