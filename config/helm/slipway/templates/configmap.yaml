{{- if not .Values.existingConfigMap }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "slipway.metadata" . | nindent 2 }}
data:
  {{- /* As text: Helm's YAML would lose anchors, line numbers and %(NODEPOOL_NAME). */}}
  nodepool.yaml: {{ required "give --set-file config=nodepool.yaml, or set existingConfigMap" .Values.config | toJson }}
  {{- range $name, $text := .Values.manifests }}
  {{- if eq $name "nodepool.yaml" }}{{ fail "a manifest cannot be named nodepool.yaml" }}{{ end }}
  {{ quote $name }}: {{ toJson $text }}
  {{- end }}
{{- end }}
