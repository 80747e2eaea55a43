# This policy lets an agent write only the EtcdMember of its own node. RBAC cannot do that, because all agents share
# one ServiceAccount. The policy takes the node's name from the pod's token.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: etcdplan-agent
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [etcdplan.dev]
      apiVersions: ["*"]
      operations: [CREATE, UPDATE]
      resources: [etcdmembers, etcdmembers/status]
  matchConditions:
  - name: from-an-agent
    expression: request.userInfo.username == 'system:serviceaccount:etcdplan-system:etcdplan-agent'
  validations:
  - expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
    message: an agent reports only for its own node
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: etcdplan-agent
spec:
  policyName: etcdplan-agent
  validationActions: [Deny]
