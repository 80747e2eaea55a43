#!/usr/bin/env bash
# Regenerates deep copies, CRDs, RBAC, the JSON schema and the PrometheusRule in the current directory's module.
# Usage: hack/generate.sh CONTROLLER_GEN
set -euo pipefail

controller_gen=$1

"$controller_gen" object crd paths=./api/... output:crd:artifacts:config=config/crd/bases
"$controller_gen" rbac:roleName=etcdplan-manager paths=./controllers/... paths=./internal/daemon paths=./internal/runtime/staticpod output:rbac:artifacts:config=config/rbac
"$controller_gen" rbac:roleName=etcdplan-pods paths=./internal/runtime/pod output:rbac:artifacts:config=config/rbac/pods
go run ./hack/schema config/crd/bases/etcdplan.dev_etcdlifecycleplans.yaml config/schema

cat >config/monitoring/rules.yaml <<END
# Generated from config/alerts/rules.yaml by make generate. DO NOT EDIT.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: etcdplan
spec:
$(sed -e '/^ *#/d' -e 's/^/  /' config/alerts/rules.yaml)
END
