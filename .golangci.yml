version: "2"

run:
  build-tags:
    - e2e

linters:
  default: standard
  # With no locale set, misspell accepts both British and American spelling.
  enable:
    - bodyclose
    - depguard
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
  settings:
    # Which package may import which. A name that ends in $ matches exactly, and any other name is a prefix.
    depguard:
      rules:
        # The planner's input and output are plain data.
        plan:
          list-mode: lax
          files: ['**/internal/plan/*.go', '**/internal/plan/**/*.go', '**/internal/cluster/*.go', '!$test']
          deny: &impure
            - {pkg: github.com/etcdplan/etcdplan/internal, desc: see the map in CONTRIBUTING.md}
            - {pkg: github.com/etcdplan/etcdplan/controllers, desc: see the map in CONTRIBUTING.md}
            - {pkg: os, desc: this package must have no I/O}
            - {pkg: net/http, desc: this package must have no I/O}
            - {pkg: math/rand, desc: equal inputs must give equal decisions}
            - {pkg: crypto/rand, desc: equal inputs must give equal decisions}
            - {pkg: go.etcd.io, desc: this package must have no I/O}
            - {pkg: k8s.io/client-go, desc: this package must have no I/O}
            - {pkg: sigs.k8s.io/controller-runtime, desc: this package must have no I/O}
          allow:
            - github.com/etcdplan/etcdplan/internal/plan/
            - github.com/etcdplan/etcdplan/internal/etcd/version
            - github.com/etcdplan/etcdplan/internal/etcd/etcdflags
        # The facts that gates read cannot reach the code that changes the journal.
        state:
          list-mode: lax
          files: ['**/internal/planner/gate/*.go', '**/internal/planner/state/*.go', '!$test']
          deny: *impure
          allow:
            - github.com/etcdplan/etcdplan/internal/cluster
            - github.com/etcdplan/etcdplan/internal/plan$
            - github.com/etcdplan/etcdplan/internal/etcd/version
            - github.com/etcdplan/etcdplan/internal/etcd/etcdflags
            - github.com/etcdplan/etcdplan/internal/planner/gate
        # The journal's bookkeeping knows no action.
        journal:
          list-mode: lax
          files: ['**/internal/planner/journal/*.go', '!$test']
          deny: *impure
          allow:
            - github.com/etcdplan/etcdplan/internal/cluster
            - github.com/etcdplan/etcdplan/internal/plan$
            - github.com/etcdplan/etcdplan/internal/etcd/version
            - github.com/etcdplan/etcdplan/internal/etcd/etcdflags
            - github.com/etcdplan/etcdplan/internal/planner/gate
            - github.com/etcdplan/etcdplan/internal/planner/state
        # The planner has no I/O.
        planner:
          list-mode: lax
          files: ['**/internal/planner/*.go', '**/internal/planner/step/*.go', '!$test']
          deny: *impure
          allow:
            - github.com/etcdplan/etcdplan/internal/cluster
            - github.com/etcdplan/etcdplan/internal/plan$
            - github.com/etcdplan/etcdplan/internal/etcd/version
            - github.com/etcdplan/etcdplan/internal/etcd/etcdflags
            - github.com/etcdplan/etcdplan/internal/planner/
        # Only reconcile calls the planner.
        reconcile:
          list-mode: lax
          files: ['**/internal/reconcile/*.go', '!$test']
          deny: *impure
          allow:
            - github.com/etcdplan/etcdplan/internal/cluster
            - github.com/etcdplan/etcdplan/internal/plan$
            - github.com/etcdplan/etcdplan/internal/planner$
        # The model runs the real reconcile loop, and the real rules for runners.
        model:
          list-mode: lax
          files: ['**/internal/model/*.go', '!$test']
          deny: &project
            - {pkg: github.com/etcdplan/etcdplan/internal, desc: see the map in CONTRIBUTING.md}
            - {pkg: github.com/etcdplan/etcdplan/controllers, desc: see the map in CONTRIBUTING.md}
          allow:
            - github.com/etcdplan/etcdplan/internal/cluster
            - github.com/etcdplan/etcdplan/internal/plan$
            - github.com/etcdplan/etcdplan/internal/etcd/etcdflags
            - github.com/etcdplan/etcdplan/internal/etcd/version
            - github.com/etcdplan/etcdplan/internal/reconcile
            - github.com/etcdplan/etcdplan/internal/runtime/runner
        # A forecast runs the model, and has no I/O.
        forecast:
          list-mode: lax
          files: ['**/internal/forecast/*.go', '!$test']
          deny: *impure
          allow:
            - github.com/etcdplan/etcdplan/internal/cluster
            - github.com/etcdplan/etcdplan/internal/model
            - github.com/etcdplan/etcdplan/internal/plan$
            - github.com/etcdplan/etcdplan/internal/reconcile
            - github.com/etcdplan/etcdplan/internal/redact
        # These packages know nothing of the rest.
        basics:
          list-mode: lax
          files: ['**/internal/{buildinfo,fsutil,kube,pki,redact,sleep,usage}/*.go', '!$test']
          deny: *project
        # The etcd client and the metrics use the shared data, and no runtime.
        etcd:
          list-mode: lax
          files: ['**/internal/etcd/*.go', '**/internal/etcd/**/*.go', '**/internal/metrics/*.go', '!$test']
          deny: *project
          allow:
            - github.com/etcdplan/etcdplan/internal/cluster
            - github.com/etcdplan/etcdplan/internal/plan$
            - github.com/etcdplan/etcdplan/internal/etcd
            - github.com/etcdplan/etcdplan/internal/fsutil
            - github.com/etcdplan/etcdplan/internal/redact
            - github.com/etcdplan/etcdplan/internal/sleep
            - github.com/etcdplan/etcdplan/internal/usage
        # A store knows nothing of what it holds.
        store:
          list-mode: lax
          files: ['**/internal/backup/store/*.go', '!$test']
          deny: *project
          allow:
            - github.com/etcdplan/etcdplan/internal/fsutil
            - github.com/etcdplan/etcdplan/internal/plan/bucketurl
        # Snapshots belong to no runtime.
        snapshot:
          list-mode: lax
          files: ['**/internal/snapshot/*.go', '**/internal/snapshot/**/*.go', '!$test']
          deny: *project
          allow:
            - github.com/etcdplan/etcdplan/internal/backup
            - github.com/etcdplan/etcdplan/internal/cluster
            - github.com/etcdplan/etcdplan/internal/etcd
            - github.com/etcdplan/etcdplan/internal/fsutil
            - github.com/etcdplan/etcdplan/internal/kube
            - github.com/etcdplan/etcdplan/internal/pki
            - github.com/etcdplan/etcdplan/internal/plan/bucketurl
            - github.com/etcdplan/etcdplan/internal/runtime/runner
            - github.com/etcdplan/etcdplan/internal/snapshot
            - github.com/etcdplan/etcdplan/internal/usage
        # The format, exports and retention need no cluster.
        format:
          list-mode: lax
          files: ['**/internal/backup/*.go', '**/internal/backup/{expire,export}/*.go', '!$test']
          deny: *project
          allow:
            - github.com/etcdplan/etcdplan/internal/backup$
            - github.com/etcdplan/etcdplan/internal/backup/store
            - github.com/etcdplan/etcdplan/internal/fsutil
            - github.com/etcdplan/etcdplan/internal/plan/bucketurl
            - github.com/etcdplan/etcdplan/internal/snapshot$
            - github.com/etcdplan/etcdplan/internal/snapshot/source
        # The backup worker goes on without Kubernetes.
        worker:
          list-mode: lax
          files: ['**/internal/backup/worker/*.go', '!$test']
          deny: *project
          allow:
            - github.com/etcdplan/etcdplan/internal/backup$
            - github.com/etcdplan/etcdplan/internal/backup/expire
            - github.com/etcdplan/etcdplan/internal/backup/store
            - github.com/etcdplan/etcdplan/internal/cluster
            - github.com/etcdplan/etcdplan/internal/etcd
            - github.com/etcdplan/etcdplan/internal/fsutil
            - github.com/etcdplan/etcdplan/internal/plan/
            - github.com/etcdplan/etcdplan/internal/sleep
            - github.com/etcdplan/etcdplan/internal/snapshot$
        # The controller's side of backups touches no bucket.
        workload:
          list-mode: lax
          files: ['**/internal/backup/workload/*.go', '!$test']
          deny: *project
          allow:
            - github.com/etcdplan/etcdplan/internal/cluster
            - github.com/etcdplan/etcdplan/internal/etcd/logs
            - github.com/etcdplan/etcdplan/internal/kube
            - github.com/etcdplan/etcdplan/internal/plan/podtemplate
            - github.com/etcdplan/etcdplan/internal/snapshot/job
        # What the runtimes share imports none of them.
        runtime:
          list-mode: lax
          files: ['**/internal/runtime/{platform,retention,runner}/*.go', '!$test']
          deny: *project
          allow:
            - github.com/etcdplan/etcdplan/internal/cluster
            - github.com/etcdplan/etcdplan/internal/etcd/
            - github.com/etcdplan/etcdplan/internal/pki
            - github.com/etcdplan/etcdplan/internal/plan$
            - github.com/etcdplan/etcdplan/internal/snapshot
        # A CA rotation works on files, and connects to one member.
        rotation:
          list-mode: lax
          files: ['**/internal/runtime/rotation/*.go', '!$test']
          deny: *project
          allow:
            - github.com/etcdplan/etcdplan/internal/etcd
            - github.com/etcdplan/etcdplan/internal/fsutil
            - github.com/etcdplan/etcdplan/internal/pki
            - github.com/etcdplan/etcdplan/internal/runtime/runner
        # No runtime imports another runtime, or the planner.
        pod:
          list-mode: lax
          files: ['**/internal/runtime/pod/*.go', '**/internal/runtime/pod/**/*.go', '!$test']
          deny: *project
          allow:
            - github.com/etcdplan/etcdplan/internal/cluster
            - github.com/etcdplan/etcdplan/internal/etcd
            - github.com/etcdplan/etcdplan/internal/fsutil
            - github.com/etcdplan/etcdplan/internal/kube
            - github.com/etcdplan/etcdplan/internal/metrics
            - github.com/etcdplan/etcdplan/internal/pki
            - github.com/etcdplan/etcdplan/internal/plan$
            - github.com/etcdplan/etcdplan/internal/plan/
            - github.com/etcdplan/etcdplan/internal/snapshot
            - github.com/etcdplan/etcdplan/internal/runtime/platform
            - github.com/etcdplan/etcdplan/internal/runtime/retention
            - github.com/etcdplan/etcdplan/internal/runtime/rotation
            - github.com/etcdplan/etcdplan/internal/runtime/runner
            - github.com/etcdplan/etcdplan/internal/runtime/pod
            - github.com/etcdplan/etcdplan/internal/backup/workload
        process:
          list-mode: lax
          files: ['**/internal/runtime/process/*.go', '**/internal/runtime/process/**/*.go', '!$test']
          deny: *project
          allow:
            - github.com/etcdplan/etcdplan/internal/cluster
            - github.com/etcdplan/etcdplan/internal/etcd
            - github.com/etcdplan/etcdplan/internal/fsutil
            - github.com/etcdplan/etcdplan/internal/kube
            - github.com/etcdplan/etcdplan/internal/metrics
            - github.com/etcdplan/etcdplan/internal/pki
            - github.com/etcdplan/etcdplan/internal/plan$
            - github.com/etcdplan/etcdplan/internal/plan/
            - github.com/etcdplan/etcdplan/internal/snapshot
            - github.com/etcdplan/etcdplan/internal/runtime/platform
            - github.com/etcdplan/etcdplan/internal/runtime/retention
            - github.com/etcdplan/etcdplan/internal/runtime/rotation
            - github.com/etcdplan/etcdplan/internal/runtime/runner
            - github.com/etcdplan/etcdplan/internal/runtime/process
            - github.com/etcdplan/etcdplan/internal/backup/restoretest
            - github.com/etcdplan/etcdplan/internal/backup/store
            - github.com/etcdplan/etcdplan/internal/backup/worker
        staticpod:
          list-mode: lax
          files: ['**/internal/runtime/staticpod/*.go', '**/internal/runtime/staticpod/**/*.go', '!$test']
          deny: *project
          allow:
            - github.com/etcdplan/etcdplan/internal/cluster
            - github.com/etcdplan/etcdplan/internal/etcd
            - github.com/etcdplan/etcdplan/internal/fsutil
            - github.com/etcdplan/etcdplan/internal/kube
            - github.com/etcdplan/etcdplan/internal/metrics
            - github.com/etcdplan/etcdplan/internal/pki
            - github.com/etcdplan/etcdplan/internal/plan$
            - github.com/etcdplan/etcdplan/internal/plan/
            - github.com/etcdplan/etcdplan/internal/sleep
            - github.com/etcdplan/etcdplan/internal/snapshot
            - github.com/etcdplan/etcdplan/internal/runtime/platform
            - github.com/etcdplan/etcdplan/internal/runtime/retention
            - github.com/etcdplan/etcdplan/internal/runtime/rotation
            - github.com/etcdplan/etcdplan/internal/runtime/runner
            - github.com/etcdplan/etcdplan/internal/runtime/staticpod
            - github.com/etcdplan/etcdplan/internal/backup/export
            - github.com/etcdplan/etcdplan/internal/backup/workload
            - github.com/etcdplan/etcdplan/internal/usage
        # The reconciler knows runtimes only as platforms.
        controllers:
          list-mode: lax
          files: ['**/controllers/*.go', '!$test']
          deny: *project
          allow:
            - github.com/etcdplan/etcdplan/internal/cluster
            - github.com/etcdplan/etcdplan/internal/etcd$
            - github.com/etcdplan/etcdplan/internal/forecast
            - github.com/etcdplan/etcdplan/internal/metrics
            - github.com/etcdplan/etcdplan/internal/plan$
            - github.com/etcdplan/etcdplan/internal/reconcile
            - github.com/etcdplan/etcdplan/internal/redact
            - github.com/etcdplan/etcdplan/internal/runtime/platform
        # Reading plans needs no model, and no planner.
        load:
          list-mode: lax
          files: ['**/internal/cli/{load,gitops,gitbase}/*.go', '!$test']
          deny: *project
          allow:
            - github.com/etcdplan/etcdplan/config/crd
            - github.com/etcdplan/etcdplan/internal/cli/gitops
            - github.com/etcdplan/etcdplan/internal/etcd/
            - github.com/etcdplan/etcdplan/internal/plan$
            - github.com/etcdplan/etcdplan/internal/redact
        # doctor's judging has no I/O.
        doctor:
          list-mode: lax
          files: ['**/internal/cli/doctor/*.go', '!$test']
          deny: *impure
          allow:
            - github.com/etcdplan/etcdplan/internal/cluster
            - github.com/etcdplan/etcdplan/internal/etcd/
            - github.com/etcdplan/etcdplan/internal/fsutil
            - github.com/etcdplan/etcdplan/internal/kube
            - github.com/etcdplan/etcdplan/internal/redact
            - github.com/etcdplan/etcdplan/internal/runtime/staticpod
        # The two commands wire the rest together, and share no code of their own.
        cli:
          list-mode: lax
          files: ['**/internal/cli/*.go', '**/internal/cli/**/*.go', '!$test']
          deny:
            - {pkg: github.com/etcdplan/etcdplan/internal/daemon, desc: see the map in CONTRIBUTING.md}
            - {pkg: github.com/etcdplan/etcdplan/internal/planner, desc: call package reconcile}
        daemon:
          list-mode: lax
          files: ['**/internal/daemon/*.go', '!$test']
          deny:
            - {pkg: github.com/etcdplan/etcdplan/internal/cli, desc: the image must not link the command}
            - {pkg: github.com/etcdplan/etcdplan/internal/model, desc: the model serves only package forecast}
            - {pkg: github.com/etcdplan/etcdplan/internal/planner, desc: call package reconcile}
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
