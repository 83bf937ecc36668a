# What the `openshift` driver needs. OpenShift makes the launcher an admin of each
# project that it requests, and lets every user list their own projects.
apiVersion: v1
kind: ServiceAccount
metadata: {name: slipway, namespace: slipway}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: slipway-openshift}
rules:
  - apiGroups: [project.openshift.io]
    resources: [projectrequests]
    verbs: [create]
  # Without this, a project that is gone and one that has shut the launcher out both answer 403.
  - apiGroups: [project.openshift.io]
    resources: [projects]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: slipway-openshift}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: slipway-openshift}
subjects:
  - {kind: ServiceAccount, name: slipway, namespace: slipway}
