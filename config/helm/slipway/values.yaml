image:
  repository: slipway  # Where you pushed the image that `./dev image` builds.
  tag: ""  # The chart's appVersion if empty.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Launchers share the queue, and any may die.
replicas: 1
# With several, a node's drain stops only this many at once. Null makes no PodDisruptionBudget.
maxUnavailable: 1

# The text of nodepool.yaml, as in `--set-file config=nodepool.yaml`. A change restarts nothing.
config: ""
# The files that its labels name under `manifests`, each by a name without a directory, as in
# `--set-file 'manifests.database\.yaml\.j2=database.yaml.j2'`.
manifests: {}
# Or the name of a ConfigMap of your own, with the key nodepool.yaml and one for each manifest.
existingConfigMap: ""

# A Secret with ZooKeeper's CA and a client certificate. Its keys are the files in /tls.
tlsSecret: slipway-zookeeper-tls
# A Secret with any of the keys kubeconfig, clouds.yaml and secure.yaml, which are the files in
# /credentials. Without a kubeconfig, the launcher uses the cluster that it runs in.
credentialsSecret: ""

# Must equal webapp.port in nodepool.yaml.
port: 8005
extraArgs: []
env: []  # Such as {name: STATSD_HOST, value: statsd}.
# For a logging file, a CA or a credential plugin.
extraVolumes: []
extraVolumeMounts: []

# The volume for the history. With neither a size nor a claim it is an emptyDir, which goes with its pod. A claim needs
# `replicas: 1`, and has the old pod stop before the new one starts.
history:
  size: ""  # Such as 3Gi, which holds the default history.max-size. The claim outlasts the release.
  storageClass: ""
  existingClaim: ""
  fsGroup: 10001  # Lets the launcher write to a claim. Null on OpenShift, which assigns its own.

# The launcher's rights in this cluster. It has none but those of the drivers switched on here.
rbac:
  kubernetes:
    enabled: false
    namespaceLabels: false  # What jobs on labels of `type: namespace` are granted.
    # The rules for what manifests create, such as those in config/rbac/environments.yaml.
    manifestRules: []
  openshift:
    enabled: false
  openshiftpods:
    namespaces: []  # The pools' names.
    scopedCredentials: true  # Set to false with `job-credentials: launcher`.
  # The providers' `usage-source`. `kubelet` grants nodes/proxy, which can run a command in any container of the cluster.
  usageSource: none

serviceMonitor:
  enabled: false  # Needs the Prometheus Operator.
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false  # The alert rules. Needs the Prometheus Operator.
  labels: {}
dashboard:
  enabled: false  # A ConfigMap, which Grafana's sidecar finds by these labels.
  labels: {grafana_dashboard: "1"}

resources:
  requests: {cpu: 100m, memory: 128Mi}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
