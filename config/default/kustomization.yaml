# Each object names its own namespace, since one Role belongs in kube-system.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- namespace.yaml
- ../crd
- ../rbac
- ../manager
- ../agent
