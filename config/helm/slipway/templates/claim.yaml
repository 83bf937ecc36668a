{{- if and .Values.history.size (not .Values.history.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "slipway.metadata" . | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: {{ quote .Values.history.size }}}
  {{- with .Values.history.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}
