# What the kubernetes driver needs. doc/drivers/kubernetes.md says what can be left out,
# and at what price. Create the namespace slipway first, or name your own.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: slipway
  namespace: slipway
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-kubernetes
rules:
  # The launcher's own calls.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [create, delete, get, list]
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete, get, list, watch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, get, list, watch]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [create, get]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [create, get]

  # An account can grant only what it holds. Every job gets these.
  - apiGroups: [""]
    resources: [pods/exec, pods/portforward]
    verbs: [create, get]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]

  # Jobs on namespace labels get these too. Without such labels, leave them out.
  - apiGroups: [""]
    resources: [pods/attach]
    verbs: [create, get]
  - apiGroups: [""]
    resources: [pods, services, endpoints, configmaps, secrets]
    verbs: [create, delete, get, list, patch, update, watch]
  - apiGroups: [apps]
    resources: [deployments, replicasets]
    verbs: [create, delete, get, list, patch, update, watch]
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [create, delete, get, list, patch, update, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: slipway-kubernetes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: slipway-kubernetes
subjects:
  - kind: ServiceAccount
    name: slipway
    namespace: slipway
