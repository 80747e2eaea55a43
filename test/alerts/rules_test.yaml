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
      exp_annotations:
        summary: n/bad will lose its quorum if one more voting member fails.
        runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdnosparevote
  - eval_time: 18m
    alertname: EtcdQuorumLost
    exp_alerts:
    - exp_labels: *critical
      exp_annotations:
        summary: n/bad has no quorum.
        runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdquorumlost
- interval: 1m
  input_series:
  - {series: 'etcdplan_plan_stalled{plan_namespace="n", plan="bad"}', values: 1x10}
  - {series: 'etcdplan_plan_stalled{plan_namespace="n", plan="fixed"}', values: 1x2 0x8}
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
      exp_annotations:
        summary: n/bad is stalled until you act. Run etcdplan status to see why.
        runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdplanstalled
  - eval_time: 6m
    alertname: EtcdPlanSuspendedWhileDegraded
    exp_alerts:
    - exp_labels: *critical
      exp_annotations:
        summary: "n/bad has an unhealthy voting member, and etcdplan repairs nothing while the plan is suspended."
        runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdplansuspendedwhiledegraded
  - eval_time: 6m
    alertname: EtcdQuotaNearlyFull
    exp_alerts:
    - exp_labels: *warning
      exp_annotations:
        summary: n/bad has used 85% of its quota.
        runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdquotanearlyfull
  - eval_time: 6m
    alertname: EtcdCertificateExpiring
    exp_alerts:
    - exp_labels: *warning
      exp_annotations:
        summary: "A certificate of n/bad expires within 14 days, or has expired."
        runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdcertificateexpiring
# The worker of "bad" falls behind at 3m, and is gone from 6m.
- interval: 1m
  input_series:
  - {series: 'etcdplan_backed_up{plan_namespace="n", plan="bad", reason="BackupCurrent"}', values: 1x2 stale}
  - {series: 'etcdplan_backed_up{plan_namespace="n", plan="bad", reason="BackupStale"}', values: _x3 0x2 stale}
  - {series: 'etcdplan_backed_up{plan_namespace="n", plan="bad", reason="BackupFailed"}', values: _x6 0x5}
  - {series: 'etcdplan_backed_up{plan_namespace="n", plan="hiccup", reason="BackupFailed"}', values: _x5 0x2 stale}
  - {series: 'etcdplan_backed_up{plan_namespace="n", plan="hiccup", reason="BackupCurrent"}', values: 1x4 stale _x2 1x3}
  - {series: 'etcdplan_backed_up{plan_namespace="n", plan="disks", reason="BackupOnMembersOnly"}', values: 1x11}
  - {series: 'etcdplan_backed_up{plan_namespace="n", plan="off", reason="BackupsOff"}', values: 0x11}
  - {series: 'etcdplan_backed_up{plan_namespace="n", plan="first-snapshot", reason="Progressing"}', values: 0x11}
  - {series: 'etcdplan_backed_up{plan_namespace="n", plan="no-cluster", reason="Bootstrapping"}', values: 0x11}
  alert_rule_test:
  - {eval_time: 7m, alertname: EtcdBackupStale}
  - eval_time: 9m
    alertname: EtcdBackupStale
    exp_alerts: &stale
    - exp_labels: *warning
      exp_annotations:
        summary: The backups of n/bad are failing or stale. Run etcdplan status to see why.
        runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdbackupstale
  - {eval_time: 9m, alertname: EtcdRestoreTestFailed}
# The plan "bad" has no bucket, and its members miss a snapshot.
- interval: 1m
  input_series:
  - {series: 'etcdplan_backed_up{plan_namespace="n", plan="bad", reason="BackupStale"}', values: 0x10}
  alert_rule_test:
  - {eval_time: 6m, alertname: EtcdBackupStale, exp_alerts: *stale}
- interval: 1m
  input_series:
  - {series: 'etcdplan_restore_test_passed{plan_namespace="n", plan="bad"}', values: 1x2 0x8}
  - {series: 'etcdplan_backed_up{plan_namespace="n", plan="bad", reason="RestoreTestFailed"}', values: _x3 0x8}
  - {series: 'etcdplan_restore_test_passed{plan_namespace="n", plan="retested"}', values: 0x4 1x6}
  alert_rule_test:
  - eval_time: 10m
    alertname: EtcdRestoreTestFailed
    exp_alerts:
    - exp_labels: *warning
      exp_annotations:
        summary: The newest backup of n/bad failed its restore test. Run etcdplan status to see why.
        runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdrestoretestfailed
  - {eval_time: 10m, alertname: EtcdBackupStale}
# etcd raises NOSPACE at 10m. The controller's series end, and the agents' series continue.
- interval: 1m
  input_series:
  - {series: 'etcdplan_manager_leading{pod="a"}', values: 1x9 stale}
  - {series: 'etcdplan_plan_ready{plan_namespace="n", plan="bad"}', values: 1x9 stale}
  - {series: 'etcdplan_agent_member_healthy{node="n1"}', values: 1x20}
  - {series: 'etcdplan_agent_member_alarm{node="n1", alarm="NOSPACE"}', values: 0x9 1x2 stale 1x3 0x5}
  - {series: 'etcdplan_agent_member_alarm{node="n1", alarm="CORRUPT"}', values: 0x25}
  - {series: 'etcdplan_agent_member_database_bytes{node="n1"}', values: 99x20}
  - {series: 'etcdplan_agent_member_quota_bytes{node="n1"}', values: 100x20}
  - {series: 'etcdplan_agent_member_database_bytes{node="roomy"}', values: 99x20}
  - {series: 'etcdplan_agent_member_quota_bytes{node="roomy"}', values: 200x20}
  - {series: 'etcdplan_agent_cure{node="n1", reason="Curing", message="a"}', values: _x10 1 1 stale}
  - {series: 'etcdplan_agent_cure{node="n1", reason="DataTooLarge", message="b"}', values: _x12 1x3 stale}
  alert_rule_test:
  - {eval_time: 11m, alertname: EtcdNoSpaceNotCured}
  - eval_time: 14m
    alertname: EtcdNoSpaceNotCured
    exp_alerts:
    - exp_labels: {severity: critical, reason: DataTooLarge}
      exp_annotations:
        summary: The agents cannot cure NOSPACE (DataTooLarge), so the control plane rejects writes until you act. Run etcdplan status to see the fix.
        runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdnospacenotcured
  - {eval_time: 18m, alertname: EtcdNoSpaceNotCured}
  - {eval_time: 9m, alertname: EtcdAlarmActive}
  - {eval_time: 9m, alertname: EtcdNoManagerReports}
  - eval_time: 10m
    alertname: EtcdAlarmActive
    exp_alerts: &nospace
    - exp_labels: {severity: critical, alarm: NOSPACE}
      exp_annotations:
        summary: "The control plane's etcd has raised NOSPACE, and rejects writes."
        runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdalarmactive
  - {eval_time: 13m, alertname: EtcdAlarmActive, exp_alerts: *nospace}
  - {eval_time: 18m, alertname: EtcdAlarmActive}
  - {eval_time: 13m, alertname: EtcdControlPlaneQuorumLost}
  - eval_time: 13m
    alertname: EtcdMemberQuotaNearlyFull
    exp_alerts:
    - exp_labels: &n1 {severity: warning, node: n1}
      exp_annotations:
        summary: The etcd member on n1 has used 99% of its quota.
        runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdmemberquotanearlyfull
  - eval_time: 13m
    alertname: EtcdNoManagerReports
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: No etcdplan controller is reporting, so nothing is repaired and every plan's status is stale. Either the controller's pods are down, or the control plane's etcd rejects writes.
        runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdnomanagerreports
# n1's member fails at 2m. n2 loses its power at 10m, and the quorum goes. n4 left the cluster at 2m.
- interval: 1m
  input_series:
  - {series: 'etcdplan_agent_member_healthy{node="n1"}', values: 1 1 0x20}
  - {series: 'etcdplan_agent_member_healthy{node="n2"}', values: 1x9 stale}
  - {series: 'etcdplan_agent_member_healthy{node="n3"}', values: 1x9 0x12}
  - {series: 'etcdplan_agent_has_member{node="n2", job="j", instance="2"}', values: 1x9 stale}
  - {series: 'etcdplan_agent_has_member{node="n3", job="j", instance="3"}', values: 1x22}
  - {series: 'etcdplan_agent_has_member{node="n4", job="j", instance="4"}', values: 1 1 stale}
  - {series: 'up{job="j", instance="2"}', values: 1x9 0x12}
  - {series: 'up{job="j", instance="3"}', values: 1x22}
  - {series: 'up{job="j", instance="4"}', values: 1 1 stale}
  - {series: 'up{job="another", instance="3"}', values: 0x22}
  alert_rule_test:
  - {eval_time: 9m, alertname: EtcdControlPlaneQuorumLost}
  - eval_time: 9m
    alertname: EtcdMemberUnhealthy
    exp_alerts:
    - exp_labels: *n1
      exp_annotations:
        summary: The etcd member on n1 is unhealthy.
        runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdmemberunhealthy
  - eval_time: 11m
    alertname: EtcdControlPlaneQuorumLost
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: No member of the control plane's etcd can reach a quorum.
        runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdcontrolplanequorumlost
  - eval_time: 16m
    alertname: EtcdAgentUnreachable
    exp_alerts:
    - exp_labels: {severity: warning, node: n2}
      exp_annotations:
        summary: "The agent on n2 cannot be scraped, so its member's health is unknown."
        runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdagentunreachable
# A change of leader is no alert, and neither is an install with no plan, or with no agent.
- interval: 1m
  input_series:
  - {series: 'etcdplan_manager_leading{pod="a"}', values: 1x4 stale}
  - {series: 'etcdplan_manager_leading{pod="b"}', values: _x6 1x20}
  - {series: 'etcdplan_plan_report_age_seconds{plan_namespace="n", plan="bad"}', values: 5+60x20}
  - {series: 'etcdplan_plan_report_age_seconds{plan_namespace="n", plan="resting"}', values: 9x20}
  - {series: 'etcdplan_journal_without_plan{plan_namespace="n", plan="bad"}', values: 1x20}
  alert_rule_test:
  - {eval_time: 5m, alertname: EtcdNoManagerReports}
  - {eval_time: 16m, alertname: EtcdNoManagerReports}
  - {eval_time: 16m, alertname: EtcdControlPlaneQuorumLost}
  - eval_time: 4m
    alertname: EtcdPlanReportStale
    exp_alerts:
    - exp_labels: *critical
      exp_annotations:
        summary: "The controller cannot finish reconciling n/bad, so the plan's status is stale. Check the controller's log."
        runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdplanreportstale
  - eval_time: 16m
    alertname: EtcdPlanDeleted
    exp_alerts:
    - exp_labels: *warning
      exp_annotations:
        summary: "The plan n/bad was deleted, so etcdplan repairs no member. Apply the plan again, or delete its EtcdJournal."
        runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdplandeleted
# The reason of "bad" changes, and its wait goes on.
- interval: 1m
  input_series:
  - {series: 'etcdplan_plan_ready{plan_namespace="n", plan="bad", reason="QuorumAtRisk"}', values: 0x19 stale}
  - {series: 'etcdplan_plan_ready{plan_namespace="n", plan="bad", reason="ImageUnavailable"}', values: _x20 0x20}
  - {series: 'etcdplan_plan_stalled{plan_namespace="n", plan="bad"}', values: 0x40}
  - {series: 'etcdplan_plan_ready{plan_namespace="n", plan="waiting", reason="OutsideWindow"}', values: 0x40}
  - {series: 'etcdplan_plan_ready{plan_namespace="n", plan="resting", reason="Reconciled"}', values: 1x40}
  - {series: 'etcdplan_plan_ready{plan_namespace="n", plan="stalled", reason="RolledBack"}', values: 0x40}
  - {series: 'etcdplan_plan_stalled{plan_namespace="n", plan="stalled"}', values: 1x40}
  alert_rule_test:
  - {eval_time: 29m, alertname: EtcdPlanBlocked}
  - eval_time: 31m
    alertname: EtcdPlanBlocked
    exp_alerts:
    - exp_labels: *warning
      exp_annotations:
        summary: n/bad has waited at a closed gate for 30 minutes. Run etcdplan status to see why.
        runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdplanblocked
# The job "other" scrapes an etcd that no plan manages.
- interval: 1m
  input_series:
  - {series: 'etcdplan_agent_member_wal_fsync_duration_seconds_bucket{node="n1", le="0.064"}', values: 0+0x20}
  - {series: 'etcdplan_agent_member_wal_fsync_duration_seconds_bucket{node="n1", le="0.128"}', values: 0+0x20}
  - {series: 'etcdplan_agent_member_wal_fsync_duration_seconds_bucket{node="n1", le="0.256"}', values: 0+1000x20}
  - {series: 'etcdplan_agent_member_wal_fsync_duration_seconds_bucket{node="n1", le="+Inf"}', values: 0+1000x20}
  - {series: 'etcdplan_agent_member_wal_fsync_duration_seconds_bucket{node="quick", le="0.064"}', values: 0+1000x20}
  - {series: 'etcdplan_agent_member_wal_fsync_duration_seconds_bucket{node="quick", le="0.128"}', values: 0+1000x20}
  - {series: 'etcdplan_agent_member_wal_fsync_duration_seconds_bucket{node="quick", le="0.256"}', values: 0+1000x20}
  - {series: 'etcdplan_agent_member_wal_fsync_duration_seconds_bucket{node="quick", le="+Inf"}', values: 0+1000x20}
  - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{plan_namespace="n", plan="bad", pod="bad-1-0", le="0.064"}', values: 0+0x20}
  - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{plan_namespace="n", plan="bad", pod="bad-1-0", le="0.128"}', values: 0+0x20}
  - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{plan_namespace="n", plan="bad", pod="bad-1-0", le="0.256"}', values: 0+1000x20}
  - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{plan_namespace="n", plan="bad", pod="bad-1-0", le="+Inf"}', values: 0+1000x20}
  - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{plan_namespace="n", plan="bad", pod="quick", le="0.064"}', values: 0+1000x20}
  - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{plan_namespace="n", plan="bad", pod="quick", le="0.128"}', values: 0+1000x20}
  - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{plan_namespace="n", plan="bad", pod="quick", le="0.256"}', values: 0+1000x20}
  - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{plan_namespace="n", plan="bad", pod="quick", le="+Inf"}', values: 0+1000x20}
  - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{job="other", le="0.064"}', values: 0+0x20}
  - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{job="other", le="0.128"}', values: 0+0x20}
  - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{job="other", le="0.256"}', values: 0+1000x20}
  - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{job="other", le="+Inf"}', values: 0+1000x20}
  alert_rule_test:
  - {eval_time: 9m, alertname: EtcdMemberDiskSlow}
  - eval_time: 15m
    alertname: EtcdMemberDiskSlow
    exp_alerts:
    - exp_labels: *n1
      exp_annotations:
        summary: The etcd member on n1 needs 254.7ms to sync its log, at the 99th percentile.
        runbook_url: https://repository.invalid/docs/reference/alerts.md#etcdmemberdiskslow
  - eval_time: 15m
    alertname: EtcdDiskSlow
    exp_alerts:
    - exp_labels: {severity: warning, plan_namespace: "n", plan: bad, pod: bad-1-0}
      exp_annotations:
        summary: etcd in the pod n/bad-1-0 needs 254.7ms to sync its log, at the 99th percentile.
        runbook_url: https://repository.invalid/docs/reference/alerts.md#etcddiskslow
