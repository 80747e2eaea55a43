version: "2"

run:
  build-tags:
    - e2e

linters:
  default: standard
  # With no locale set, misspell accepts both British and American spelling.
  enable:
    - bodyclose
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
  settings:
    errcheck:
      exclude-functions:
        # A failed write to a terminal or a log leaves nowhere to report it.
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    nolintlint:
      require-explanation: true
      require-specific: true

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/etcdplan/etcdplan

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
