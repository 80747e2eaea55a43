# For promtool test rules. In each case only the plan "bad" must alert.
rule_files: [../../config/alerts/rules.yaml]
evaluation_interval: 1m
tests:
- interval: 1m
  input_series:
  - {series: 'etcdplan_spare_votes{plan_namespace="n", plan="bad"}', values: 0x15 -1x5}
  - {series: 'etcdplan_planned_voters{plan_namespace="n", plan="bad"}', values: 3x25}
  - {series: 'etcdplan_spare_votes{plan_namespace="n", plan="lone"}', values: 0x25}
  - {series: 'etcdplan_planned_voters{plan_namespace="n", plan="lone"}', values: 1x25}
  - {series: 'etcdplan_spare_votes{plan_namespace="n", plan="rolling"}', values: 0x4 1 0x4 1 0x4 1x9}
  - {series: 'etcdplan_planned_voters{plan_namespace="n", plan="rolling"}', values: 3x25}
  alert_rule_test:
  - {eval_time: 12m, alertname: EtcdQuorumLost}
  - eval_time: 12m
    alertname: EtcdNoSpareVote
    exp_alerts:
    - exp_labels: &critical {severity: critical, plan_namespace: "n", plan: bad}
      exp_annotations: {summary: n/bad loses its quorum with one more failure.}
  - eval_time: 18m
    alertname: EtcdQuorumLost
    exp_alerts:
    - {exp_labels: *critical, exp_annotations: {summary: n/bad has no quorum.}}
- interval: 1m
  input_series:
  - {series: 'etcdplan_plan_stalled{plan_namespace="n", plan="bad"}', values: 1x10}
  - {series: 'etcdplan_plan_stalled{plan_namespace="n", plan="mended"}', values: 1x2 0x8}
  - {series: 'etcdplan_plan_suspended{plan_namespace="n", plan="bad"}', values: 1x10}
  - {series: 'etcdplan_unhealthy_voters{plan_namespace="n", plan="bad"}', values: 1x10}
  - {series: 'etcdplan_plan_suspended{plan_namespace="n", plan="resting"}', values: 1x10}
  - {series: 'etcdplan_unhealthy_voters{plan_namespace="n", plan="resting"}', values: 0x10}
  - {series: 'etcdplan_plan_suspended{plan_namespace="n", plan="repairing"}', values: 0x10}
  - {series: 'etcdplan_unhealthy_voters{plan_namespace="n", plan="repairing"}', values: 1x10}
  - {series: 'etcdplan_member_database_bytes{plan_namespace="n", plan="bad", id="1"}', values: 10x10}
  - {series: 'etcdplan_member_database_bytes{plan_namespace="n", plan="bad", id="2"}', values: 85x10}
  - {series: 'etcdplan_quota_bytes{plan_namespace="n", plan="bad"}', values: 100x10}
  - {series: 'etcdplan_member_database_bytes{plan_namespace="n", plan="roomy", id="1"}', values: 79x10}
  - {series: 'etcdplan_quota_bytes{plan_namespace="n", plan="roomy"}', values: 100x10}
  - {series: 'etcdplan_certificate_expiry_timestamp_seconds{plan_namespace="n", plan="bad"}', values: 1200000x10}
  - {series: 'etcdplan_certificate_expiry_timestamp_seconds{plan_namespace="n", plan="renewed"}', values: 1300000x10}
  alert_rule_test:
  - eval_time: 6m
    alertname: EtcdPlanStalled
    exp_alerts:
    - exp_labels: &warning {severity: warning, plan_namespace: "n", plan: bad}
      exp_annotations: {summary: n/bad needs a person; see etcdplan status.}
  - eval_time: 6m
    alertname: EtcdPlanSuspendedWhileDegraded
    exp_alerts:
    - {exp_labels: *critical, exp_annotations: {summary: "n/bad has an unhealthy voter, and repairs nothing while it is suspended."}}
  - eval_time: 6m
    alertname: EtcdQuotaNearlyFull
    exp_alerts:
    - {exp_labels: *warning, exp_annotations: {summary: n/bad has used 85% of its quota.}}
  - eval_time: 6m
    alertname: EtcdCertificateExpiring
    exp_alerts:
    - {exp_labels: *warning, exp_annotations: {summary: "A certificate of n/bad expires within 14 days, or has expired."}}
