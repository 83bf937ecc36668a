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

serviceMonitor:
  enabled: false  # Needs the Prometheus Operator.
  interval: 30s
  labels: {}

resources:
  requests: {cpu: 100m, memory: 128Mi}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
