# A site with one namespace on Kubernetes or OpenShift. doc/configuration.md and
# doc/drivers/openshiftpods.md describe every key.
zookeeper-servers:
  - host: zk1.example.org
  - host: zk2.example.org
  - host: zk3.example.org
zookeeper-tls:
  ca: /etc/nodepool/tls/ca.pem
  cert: /etc/nodepool/tls/client.pem
  key: /etc/nodepool/tls/client.key

labels:
  - name: pod-fedora
    min-ready: 2

providers:
  - name: jetty
    driver: openshiftpods
    context: ci  # In the kubeconfig. config/rbac/openshiftpods.yaml has what its user needs.
    # Each job gets a token for its own pod. If the launcher may not make those, this gives
    # every job the launcher's token instead. Nodepool's validator rejects the key.
    # job-credentials: launcher
    pools:
      - name: ci  # The namespace, which must exist.
        max-servers: 30
        labels:
          - name: pod-fedora
            image: registry.example.org/ci/fedora:42
            image-pull-secrets:
              - name: registry
            cpu: 2
            memory: 2048
