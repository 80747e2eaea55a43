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
