# Without this, a revert queues behind the health check of the very rollout that it should stop.
- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --feature-gates=CancelHealthCheckOnNewRevision=true
