apiVersion: v1
kind: ServiceAccount
metadata: {{- include "slipway.metadata" . | nindent 2 }}

{{- if .Values.rbac.kubernetes.enabled }}
{{- include "slipway.role" (list $ "kubernetes" "") }}
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [create, delete, get, list]}
  {{- include "slipway.podRules" . | nindent 2 }}
  {{- include "slipway.credentialRules" . | nindent 2 }}
  {{- if .Values.rbac.kubernetes.namespaceLabels }}
  {{- $all := "[create, delete, get, list, patch, update, watch]" }}
  - {apiGroups: [""], resources: [pods/attach], verbs: [create, get]}
  - {apiGroups: [""], resources: [pods, services, endpoints, configmaps, secrets], verbs: {{ $all }}}
  - {apiGroups: [apps], resources: [deployments, replicasets], verbs: {{ $all }}}
  - {apiGroups: [batch], resources: [cronjobs, jobs], verbs: {{ $all }}}
  {{- end }}
  {{- range .Values.rbac.kubernetes.manifestRules }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- if .Values.rbac.openshift.enabled }}
{{- include "slipway.role" (list $ "openshift" "") }}
rules:
  - {apiGroups: [project.openshift.io], resources: [projectrequests], verbs: [create]}
  - {apiGroups: [project.openshift.io], resources: [projects], verbs: [get]}
{{- end }}

{{- range .Values.rbac.openshiftpods.namespaces }}
{{- include "slipway.role" (list $ "openshiftpods" (required "rbac.openshiftpods.namespaces has an empty name" .)) }}
rules:
  {{- include "slipway.podRules" $ | nindent 2 }}
  {{- if $.Values.rbac.openshiftpods.scopedCredentials }}
  {{- include "slipway.credentialRules" $ | nindent 2 }}
  {{- end }}
{{- end }}

{{- if eq .Values.rbac.usageSource "metrics-api" }}
{{- include "slipway.role" (list $ "usage" "") }}
rules:
  - {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
{{- else if eq .Values.rbac.usageSource "kubelet" }}
{{- include "slipway.role" (list $ "usage" "") }}
rules:
  - {apiGroups: [""], resources: [nodes/proxy], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
{{- else if ne .Values.rbac.usageSource "none" }}
{{- fail "rbac.usageSource is none, metrics-api or kubelet" }}
{{- end }}
