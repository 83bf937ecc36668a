{{- define "slipway.name" -}}
{{- if contains .Chart.Name .Release.Name -}}
{{ .Release.Name }}
{{- else -}}
{{ .Release.Name }}-{{ .Chart.Name }}
{{- end -}}
{{- end }}

{{- define "slipway.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "slipway.labels" -}}
{{ include "slipway.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "slipway.metadata" -}}
name: {{ include "slipway.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "slipway.labels" . | nindent 2 }}
{{- end }}

{{/*
Binds a role to the launcher and opens that role, whose rules must follow.
Takes the root context, the driver's name and a namespace, which is empty for the whole cluster.
*/}}
{{- define "slipway.role" -}}
{{- $root := index . 0 }}
{{- $namespace := index . 2 }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
{{- /* Releases in different namespaces may have one name. */}}
{{- $name := printf "%s:%s:%s" $root.Release.Namespace (include "slipway.name" $root) (index . 1) }}
{{- $metadata := dict "name" $name "labels" (include "slipway.labels" $root | fromYaml) }}
{{- if $namespace }}{{ $_ := set $metadata "namespace" (toString $namespace) }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "slipway.name" $root }}
    namespace: {{ $root.Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
{{- end }}

{{/* Pods, and what jobs do with them: an account can grant only what it holds. */}}
{{- define "slipway.podRules" -}}
- {apiGroups: [""], resources: [pods], verbs: [create, delete, get, list, watch]}
- {apiGroups: [""], resources: [pods/exec, pods/portforward], verbs: [create, get]}
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
{{- end }}

{{/* Making a credential for each job. */}}
{{- define "slipway.credentialRules" -}}
- {apiGroups: [""], resources: [secrets], verbs: [create, get, list, watch]}
- {apiGroups: [""], resources: [serviceaccounts], verbs: [create, get]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [create, get]}
{{- end }}

{{/* The name of the history's claim. Empty if it has none. */}}
{{- define "slipway.historyClaim" -}}
{{- if .Values.history.existingClaim }}{{ .Values.history.existingClaim }}
{{- else if .Values.history.size }}{{ include "slipway.name" . }}{{ end }}
{{- end }}

{{/* As slipway.metadata. Takes the root context, a suffix for the name, and more labels. */}}
{{- define "slipway.labelledMetadata" -}}
{{- $root := index . 0 -}}
name: {{ include "slipway.name" $root }}{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels: {{ include "slipway.labels" $root | fromYaml | merge (dict) (index . 2) | toJson }}
{{- end }}
