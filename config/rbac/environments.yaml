# What the manifests in ../environment need, on top of kubernetes.yaml. Your own
# need create and get on each kind that they hold.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-environments
rules:
  - apiGroups: [""]
    resources: [persistentvolumeclaims, configmaps, services]
    verbs: [create, get]
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [create, get]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get]

  # Only to say why a step waits or has failed.
  - apiGroups: [""]
    resources: [events, pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: slipway-environments
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: slipway-environments
subjects:
  - kind: ServiceAccount
    name: slipway
    namespace: slipway
