# Prometheus rules. `make generate` makes config/monitoring/rules.yaml from this file. A release replaces the start of
# each runbook_url with the address of its own source.
groups:
- name: etcdplan
  rules:
  - alert: EtcdQuorumLost
    expr: max by (plan_namespace, plan) (etcdplan_spare_votes) < 0
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.plan_namespace }}/{{ $labels.plan }} has no quorum."
      runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdquorumlost
  # A cluster of one or two voting members never tolerates a failure, so it is left out. The alert waits 10m,
  # because a rolling restart takes the tolerance away for a few minutes.
  - alert: EtcdNoSpareVote
    expr: |
      max by (plan_namespace, plan) (etcdplan_spare_votes) == 0
      and max by (plan_namespace, plan) (etcdplan_planned_voters) >= 3
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.plan_namespace }}/{{ $labels.plan }} will lose its quorum if one more voting member fails."
      runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdnosparevote
  - alert: EtcdPlanStalled
    expr: max by (plan_namespace, plan) (etcdplan_plan_stalled) == 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.plan_namespace }}/{{ $labels.plan }} is stalled until you act. Run etcdplan status to see why."
      runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdplanstalled
  # A plan that waits for its window, or for a person to resume it, waits on purpose.
  - alert: EtcdPlanBlocked
    expr: |
      max by (plan_namespace, plan) (etcdplan_plan_ready{reason!~"Progressing|Suspended|OutsideWindow"}) == 0
      unless max by (plan_namespace, plan) (etcdplan_plan_stalled) == 1
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.plan_namespace }}/{{ $labels.plan }} has waited at a closed gate for 30 minutes. Run etcdplan status to see why."
      runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdplanblocked
  - alert: EtcdPlanSuspendedWhileDegraded
    expr: |
      max by (plan_namespace, plan) (etcdplan_plan_suspended) == 1
      and max by (plan_namespace, plan) (etcdplan_unhealthy_voters) > 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.plan_namespace }}/{{ $labels.plan }} has an unhealthy voting member, and etcdplan repairs nothing while the plan is suspended."
      runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdplansuspendedwhiledegraded
  - alert: EtcdQuotaNearlyFull
    expr: |
      max by (plan_namespace, plan) (etcdplan_member_database_bytes)
      / min by (plan_namespace, plan) (etcdplan_quota_bytes) >= 0.8
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.plan_namespace }}/{{ $labels.plan }} has used {{ $value | humanizePercentage }} of its quota."
      runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdquotanearlyfull
  - alert: EtcdCertificateExpiring
    expr: min by (plan_namespace, plan) (etcdplan_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "A certificate of {{ $labels.plan_namespace }}/{{ $labels.plan }} expires within 14 days, or has expired."
      runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdcertificateexpiring
  # The condition BackedUp knows the plan's schedule, so one rule fits a bucket and the members' disks. Any reason
  # that is not listed means that the backups fail, are behind, or cannot be observed.
  - alert: EtcdBackupStale
    expr: |
      max by (plan_namespace, plan) (
        etcdplan_backed_up{reason!~"BackupsOff|RestoreTestFailed|Progressing|Bootstrapping"}
      ) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "The backups of {{ $labels.plan_namespace }}/{{ $labels.plan }} are failing or stale. Run etcdplan status to see why."
      runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdbackupstale
  - alert: EtcdRestoreTestFailed
    expr: max by (plan_namespace, plan) (etcdplan_restore_test_passed) == 0
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: "The newest backup of {{ $labels.plan_namespace }}/{{ $labels.plan }} failed its restore test. Run etcdplan status to see why."
      runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdrestoretestfailed
  - alert: EtcdPlanDeleted
    expr: max by (plan_namespace, plan) (etcdplan_journal_without_plan) == 1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "The plan {{ $labels.plan_namespace }}/{{ $labels.plan }} was deleted, so etcdplan repairs no member. Apply the plan again, or delete its EtcdJournal."
      runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdplandeleted
  # The alerts above use the controller's metrics, so they resolve if the controller stops reporting. The next two
  # alerts fire in that case.
  - alert: EtcdNoManagerReports
    expr: absent(etcdplan_manager_leading) and absent(etcdplan_plan_ready)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No etcdplan controller is reporting, so nothing is repaired and every plan's status is stale. Either the controller's pods are down, or the control plane's etcd rejects writes.
      runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdnomanagerreports
  - alert: EtcdPlanReportStale
    expr: min by (plan_namespace, plan) (etcdplan_plan_report_age_seconds) > 60
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: "The controller cannot finish reconciling {{ $labels.plan_namespace }}/{{ $labels.plan }}, so the plan's status is stale. Check the controller's log."
      runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdplanreportstale
# This alert uses etcd's own metrics, from the members in pods. 100 ms is etcd's default heartbeat interval.
- name: etcdplan-members
  rules:
  - alert: EtcdDiskSlow
    expr: |
      histogram_quantile(0.99, sum by (plan_namespace, plan, pod, le) (
        rate(etcd_disk_wal_fsync_duration_seconds_bucket{plan_namespace!=""}[5m])
      )) > 0.1
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "etcd in the pod {{ $labels.plan_namespace }}/{{ $labels.pod }} needs {{ $value | humanizeDuration }} to sync its log, at the 99th percentile."
      runbook_url: https://repository.invalid/docs/reference/alerts.md#etcddiskslow
# These alerts use the agents' metrics, which need neither the controller nor an API server.
- name: etcdplan-agents
  rules:
  - alert: EtcdControlPlaneQuorumLost
    expr: max(etcdplan_agent_member_healthy) == 0
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: No member of the control plane's etcd can reach a quorum.
      runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdcontrolplanequorumlost
  - alert: EtcdMemberUnhealthy
    expr: max by (node) (etcdplan_agent_member_healthy) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "The etcd member on {{ $labels.node }} is unhealthy."
      runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdmemberunhealthy
  # last_over_time covers the moment in which a restarting member does not report its alarms.
  - alert: EtcdAlarmActive
    expr: max by (alarm) (last_over_time(etcdplan_agent_member_alarm[2m])) == 1
    labels: {severity: critical}
    annotations:
      summary: "The control plane's etcd has raised {{ $labels.alarm }}, and rejects writes."
      runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdalarmactive
  # An agent that backs off changes between this state and Curing, so the alert looks back.
  - alert: EtcdNoSpaceNotCured
    expr: |
      max by (reason) (last_over_time(etcdplan_agent_cure{reason!="Curing"}[90s])) == 1
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: "The agents cannot cure NOSPACE ({{ $labels.reason }}), so the control plane rejects writes until you act. Run etcdplan status to see the fix."
      runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdnospacenotcured
  - alert: EtcdMemberQuotaNearlyFull
    expr: |
      max by (node) (etcdplan_agent_member_database_bytes)
      / min by (node) (etcdplan_agent_member_quota_bytes) >= 0.8
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "The etcd member on {{ $labels.node }} has used {{ $value | humanizePercentage }} of its quota."
      runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdmemberquotanearlyfull
  - alert: EtcdMemberDiskSlow
    expr: |
      histogram_quantile(0.99, sum by (node, le) (
        rate(etcdplan_agent_member_wal_fsync_duration_seconds_bucket[5m])
      )) > 0.1
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "The etcd member on {{ $labels.node }} needs {{ $value | humanizeDuration }} to sync its log, at the 99th percentile."
      runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdmemberdiskslow
  # The alert does not fire for a node that has left the cluster, because that node is no longer a target, and has
  # no series "up".
  - alert: EtcdAgentUnreachable
    expr: max by (node) (last_over_time(etcdplan_agent_has_member[7d]) and on (job, instance) up == 0)
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "The agent on {{ $labels.node }} cannot be scraped, so its member's health is unknown."
      runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdagentunreachable
