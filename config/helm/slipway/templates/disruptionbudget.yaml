{{- if and (gt (int .Values.replicas) 1) (not (kindIs "invalid" .Values.maxUnavailable)) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "slipway.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ toJson .Values.maxUnavailable }}
  # A refused file makes all launchers unready, which must not block the drain of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "slipway.selector" . | nindent 6 }}
{{- end }}
