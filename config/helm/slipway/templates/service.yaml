apiVersion: v1
kind: Service
metadata: {{- include "slipway.metadata" . | nindent 2 }}
spec:
  selector: {{- include "slipway.selector" . | nindent 4 }}
  # The routes are wanted most while /health fails.
  publishNotReadyAddresses: true
  ports:
    - {name: http, port: {{ .Values.port }}, targetPort: http}
