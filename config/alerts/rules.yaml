# Prometheus rules. With the Prometheus operator, these groups are the spec of a PrometheusRule.
groups:
- name: etcdplan
  rules:
  - alert: EtcdQuorumLost
    expr: max by (plan_namespace, plan) (etcdplan_spare_votes) < 0
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.plan_namespace }}/{{ $labels.plan }} has no quorum."
  # One or two voters never have a spare vote. A rolling restart has none for a few minutes.
  - alert: EtcdNoSpareVote
    expr: |
      max by (plan_namespace, plan) (etcdplan_spare_votes) == 0
      and max by (plan_namespace, plan) (etcdplan_planned_voters) >= 3
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.plan_namespace }}/{{ $labels.plan }} loses its quorum with one more failure."
  - alert: EtcdPlanStalled
    expr: max by (plan_namespace, plan) (etcdplan_plan_stalled) == 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.plan_namespace }}/{{ $labels.plan }} needs a person; see etcdplan status."
  - alert: EtcdPlanSuspendedWhileDegraded
    expr: |
      max by (plan_namespace, plan) (etcdplan_plan_suspended) == 1
      and max by (plan_namespace, plan) (etcdplan_unhealthy_voters) > 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.plan_namespace }}/{{ $labels.plan }} has an unhealthy voter, and repairs nothing while it is suspended."
  - alert: EtcdQuotaNearlyFull
    expr: |
      max by (plan_namespace, plan) (etcdplan_member_database_bytes)
      / min by (plan_namespace, plan) (etcdplan_quota_bytes) >= 0.8
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.plan_namespace }}/{{ $labels.plan }} has used {{ $value | humanizePercentage }} of its quota."
  - alert: EtcdCertificateExpiring
    expr: min by (plan_namespace, plan) (etcdplan_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "A certificate of {{ $labels.plan_namespace }}/{{ $labels.plan }} expires within 14 days, or has expired."
  - alert: EtcdPlanDeleted
    expr: max by (plan_namespace, plan) (etcdplan_journal_without_plan) == 1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "The plan {{ $labels.plan_namespace }}/{{ $labels.plan }} was deleted, so no member is repaired. Apply it again, or delete its EtcdJournal."
  # The alerts above need a manager that reports, and resolve without one. These two say so.
  - alert: EtcdNoManagerReports
    expr: absent(etcdplan_manager_leading) and absent(etcdplan_plan_ready)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No etcdplan manager reports, so nothing is repaired and every plan's status is stale. The managers are down, or the control plane's etcd takes no writes.
  - alert: EtcdPlanReportStale
    expr: min by (plan_namespace, plan) (etcdplan_plan_report_age_seconds) > 60
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: "The manager does not get through {{ $labels.plan_namespace }}/{{ $labels.plan }}, so its status is stale; see the manager's log."
# The agents need neither a manager nor an API server.
- name: etcdplan-agents
  rules:
  - alert: EtcdControlPlaneQuorumLost
    expr: max(etcdplan_agent_member_healthy) == 0
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: No member of the control plane's etcd has a quorum behind it.
  - alert: EtcdMemberUnhealthy
    expr: max by (node) (etcdplan_agent_member_healthy) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "The etcd member on {{ $labels.node }} does not serve."
  # A member that restarts says nothing of its alarms for a moment.
  - alert: EtcdAlarmActive
    expr: max by (alarm) (last_over_time(etcdplan_agent_member_alarm[2m])) == 1
    labels: {severity: critical}
    annotations:
      summary: "The control plane's etcd has raised {{ $labels.alarm }}, and refuses writes."
  - alert: EtcdMemberQuotaNearlyFull
    expr: |
      max by (node) (etcdplan_agent_member_database_bytes)
      / min by (node) (etcdplan_agent_member_quota_bytes) >= 0.8
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "The etcd member on {{ $labels.node }} has used {{ $value | humanizePercentage }} of its quota."
  # A node that has left the cluster is no longer a target, and has no series "up".
  - alert: EtcdAgentUnreachable
    expr: max by (node) (last_over_time(etcdplan_agent_has_member[7d]) and on (job, instance) up == 0)
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "The agent on {{ $labels.node }} cannot be scraped, so its member's health is unknown."
