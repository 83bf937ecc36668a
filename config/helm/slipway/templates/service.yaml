apiVersion: v1
kind: Service
metadata: {{- include "slipway.metadata" . | nindent 2 }}
spec:
  selector: {{- include "slipway.selector" . | nindent 4 }}
  # The routes are wanted most while /health fails.
  publishNotReadyAddresses: true
  ports:
    - {name: http, port: {{ .Values.port }}, targetPort: http}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "slipway.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "slipway.labels" . | fromYaml | merge (dict) .Values.serviceMonitor.labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "slipway.selector" . | nindent 6 }}
  endpoints:
    - {port: http, path: /metrics, interval: {{ .Values.serviceMonitor.interval | quote }}}
{{- end }}
