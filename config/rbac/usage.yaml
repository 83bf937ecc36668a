# The rights for a provider's `usage-source`. Bind one of them to the launcher's account.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-usage-metrics-api
rules:
  - {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
---
# nodes/proxy is not a read-only right: it opens the kubelet's whole API, which can run a command in any container on
# any machine. Prefer the role above.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-usage-kubelet
rules:
  - {apiGroups: [""], resources: [nodes/proxy], verbs: [get]}
  # To find the machines of pods that jobs and manifests make.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
