{{- $claim := include "slipway.historyClaim" . -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "slipway.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if $claim }}
  {{- if gt (int .Values.replicas) 1 }}{{ fail "a claim for the history needs replicas: 1; install a second release for a second launcher" }}{{ end }}
  # SQLite cannot share a file between machines.
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{- include "slipway.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "slipway.labels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ include "slipway.name" . }}
      # A Service named statsd would otherwise set STATSD_PORT to a URL.
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      # No runAsUser: the image has one, and OpenShift assigns its own.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        {{- if and $claim .Values.history.fsGroup }}
        fsGroup: {{ int64 .Values.history.fsGroup }}
        fsGroupChangePolicy: OnRootMismatch
        {{- end }}
      containers:
        - name: launcher
          image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          # The probes ask at the pod's address, which may be one of IPv6.
          command: [slipway, launcher, -f, -c, /etc/nodepool/nodepool.yaml, "--asked-at=$(POD_IP)"]
          args: {{ toJson .Values.extraArgs }}
          env:
            - {name: HOME, value: /tmp}
            - {name: STATE_DIRECTORY, value: /var/lib/slipway}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- if .Values.credentialsSecret }}
            - {name: KUBECONFIG, value: /credentials/kubeconfig}
            - {name: OS_CLIENT_CONFIG_FILE, value: /credentials/clouds.yaml}
            - {name: OS_CLIENT_SECURE_FILE, value: /credentials/secure.yaml}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ .Values.port }}}
          startupProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 2
            failureThreshold: 150
          # Not /health: a restart mends neither ZooKeeper nor a refused file.
          livenessProbe:
            httpGet: {path: /ready, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # Whole directories: a file mounted with subPath is never updated.
          volumeMounts:
            - {name: config, mountPath: /etc/nodepool, readOnly: true}
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: history, mountPath: /var/lib/slipway}
            {{- if .Values.credentialsSecret }}
            - {name: credentials, mountPath: /credentials, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ .Values.existingConfigMap | default (include "slipway.name" .) | quote }}}
        - name: tls
          secret: {secretName: {{ required "set tlsSecret" .Values.tlsSecret | quote }}}
        - name: tmp
          emptyDir: {}
        - name: history
          {{- if $claim }}
          persistentVolumeClaim: {claimName: {{ quote $claim }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- with .Values.credentialsSecret }}
        - name: credentials
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
