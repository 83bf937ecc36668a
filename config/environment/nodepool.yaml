# A label whose node is a whole environment. doc/drivers/environments.md describes it,
# and ../rbac/environments.yaml has the rights that it needs.
zookeeper-servers:
  - host: zk1.example.org
zookeeper-tls:
  ca: /etc/nodepool/tls/ca.pem
  cert: /etc/nodepool/tls/client.pem
  key: /etc/nodepool/tls/client.key

labels:
  - name: integration

providers:
  - name: harbour
    driver: kubernetes
    launch-timeout: 600  # Seconds, for all steps together.
    pools:
      - name: ci
        max-cores: 20
        labels:
          - name: integration
            type: pod
            manifests:  # In this order. The label's own pod comes last.
              - settings.yaml.j2
              - database.yaml.j2
              - bootstrap.yaml.j2
            vars:
              image: &image docker.io/library/busybox:1.37
              storage_class: standard
              database_port: 8080
            image: *image
            cpu: 0.1
            memory: 64
            volumes:
              - {name: workspace, persistentVolumeClaim: {claimName: workspace}}
            volume-mounts:
              - {name: workspace, mountPath: /workspace}
