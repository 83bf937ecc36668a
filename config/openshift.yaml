# A site with one OpenShift cluster. doc/configuration.md and doc/drivers/openshift.md
# describe every key.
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
  - name: project

providers:
  - name: quay
    driver: openshift
    context: ci  # In the kubeconfig. config/rbac/openshift.yaml has what its user needs.
    max-projects: 30
    pools:
      - name: ci  # Projects are named ci-<node id>.
        labels:
          - name: pod-fedora
            type: pod
            image: registry.example.org/ci/fedora:42
            cpu: 2
            memory: 2048

          - name: project
            type: project
