# Recorded by: go test ./test/integration -run ArgoCDReads -record-argocd
tests:
- healthStatus:
    message: Waiting for the controller to see this plan
    status: Progressing
  inputPath: testdata/new.yaml
- healthStatus:
    message: 'OutsideWindow: the next maintenance window opens at 2026-12-26T06:00:00Z;
      wait for it, or change spec.windows'
    status: Suspended
  inputPath: testdata/outside-window.yaml
- healthStatus:
    message: 'Progressing: waiting for main-3 to report'
    status: Progressing
  inputPath: testdata/progressing.yaml
- healthStatus:
    message: 'Reconciled: 3 members on 3.6.17, all healthy'
    status: Healthy
  inputPath: testdata/ready.yaml
- healthStatus:
    message: Waiting for the controller to see this plan
    status: Progressing
  inputPath: testdata/stale-ready.yaml
- healthStatus:
    message: Waiting for the controller to see this plan
    status: Progressing
  inputPath: testdata/stale-stalled.yaml
- healthStatus:
    message: 'DowngradeNotAllowed: spec.upgrade.version: 3.5.36 has a lower minor
      version than the cluster; set spec.upgrade.allowDowngrade, or go back to the
      version that runs'
    status: Degraded
  inputPath: testdata/stalled.yaml
- healthStatus:
    message: 'Suspended: the plan is suspended, with Restart as its next step; unset
      spec.suspend to go on'
    status: Suspended
  inputPath: testdata/suspended.yaml
- healthStatus:
    message: 'Reconciled: 3 members on 3.6.17, all healthy'
    status: Healthy
  inputPath: testdata/suspended-and-met.yaml
- healthStatus:
    message: 'WaitingForHosts: the strategy HA needs 3 selected nodes, and has 2; add 1 node'
    status: Progressing
  inputPath: testdata/waiting.yaml
