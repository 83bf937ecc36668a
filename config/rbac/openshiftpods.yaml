# What the openshiftpods driver needs, here for a pool named ci. Repeat the Role and
# its binding for each pool. Create the namespace slipway first, or name your own.
apiVersion: v1
kind: ServiceAccount
metadata: {name: slipway, namespace: slipway}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: slipway-openshiftpods, namespace: ci}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete, get, list, watch]

  # What jobs do. An account can grant only what it holds.
  - apiGroups: [""]
    resources: [pods/exec, pods/portforward]
    verbs: [create, get]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]

  # For scoped credentials. With `job-credentials: launcher` leave these out,
  # because every job would have them.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, get, list, watch]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [create, get]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [create, get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: slipway-openshiftpods, namespace: ci}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: slipway-openshiftpods}
subjects:
  - {kind: ServiceAccount, name: slipway, namespace: slipway}
