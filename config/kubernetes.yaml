# A site with one Kubernetes cluster. doc/configuration.md and doc/drivers/kubernetes.md
# describe every key.
zookeeper-servers:
  - host: zk1.example.org
  - host: zk2.example.org
  - host: zk3.example.org
zookeeper-tls:
  ca: /etc/nodepool/tls/ca.pem
  cert: /etc/nodepool/tls/client.pem
  key: /etc/nodepool/tls/client.key

max-hold-age: 86400

labels:
  - name: pod-debian
    min-ready: 2
    max-ready-age: 3600
  - name: pod-with-database
  - name: namespace

tenant-resource-limits:
  - tenant-name: acme
    max-servers: 20
    max-cores: 40

providers:
  - name: harbour
    driver: kubernetes
    context: ci  # In the kubeconfig. Leave it out when the launcher runs in the cluster.
    # Keys that are commented out are Slipway's own, which Nodepool's validator rejects.
    # launch-timeout: 600  # Seconds. Large images take a while to pull.
    pools:
      - name: ci
        max-servers: 50
        max-cores: 100
        default-label-cpu: 2
        default-label-memory: 2048
        labels:
          - name: pod-debian
            type: pod
            image: registry.example.org/ci/debian:12
            # image-pull-secrets:
            #   - {name: registry, namespace: slipway}  # Copied into each node's namespace.
            # tolerations:
            #   - {key: ci-only, operator: Exists}
            python-path: /usr/bin/python3
            volumes:
              - {name: scratch, emptyDir: {}}
            volume-mounts:
              - {name: scratch, mountPath: /scratch}

          - name: pod-with-database
            type: pod
            dynamic-labels:
              tenant: "{request.tenant_name}"
            spec:
              terminationGracePeriodSeconds: 1
              containers:
                - name: job  # A job's commands reach the first container.
                  image: registry.example.org/ci/debian:12
                  command: [sleep, infinity]
                - name: database
                  image: registry.example.org/ci/postgres:17
                  env:
                    - {name: POSTGRES_HOST_AUTH_METHOD, value: trust}
                  readinessProbe:
                    exec: {command: [pg_isready]}

          - name: namespace
            type: namespace
