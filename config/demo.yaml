# What ./dev demo runs. %(NODEPOOL_...) is filled in from the environment, and
# the cluster is the current context of $KUBECONFIG.
zookeeper-servers:
  - host: "%(NODEPOOL_ZK_HOST)"
    port: %(NODEPOOL_ZK_PORT)
zookeeper-tls:
  ca: "%(NODEPOOL_ZK_CA)"
  cert: "%(NODEPOOL_ZK_CERT)"
  key: "%(NODEPOOL_ZK_KEY)"

labels:
  - name: plain
    min-ready: 1
  - name: with-sidecar

tenant-resource-limits:
  - tenant-name: acme
    max-servers: 2

providers:
  - name: lab
    driver: kubernetes
    pools:
      - name: demo
        max-servers: 5
        node-attributes:
          executor-zone: local
        labels:
          - name: plain
            type: pod
            image: localhost/busybox:lab
            shell-type: sh
            memory: 64

          - name: with-sidecar
            type: pod
            dynamic-labels:
              tenant: "{request.tenant_name}"
            spec:
              terminationGracePeriodSeconds: 1
              containers:
                - name: job  # A job's commands reach the first container.
                  image: localhost/busybox:lab
                  command: [sleep, "86400"]
                - name: web
                  image: localhost/busybox:lab
                  command: [sh, -c, "echo hello >/tmp/index.html && exec httpd -f -p 8080 -h /tmp"]
                  readinessProbe:
                    tcpSocket: {port: 8080}
                    periodSeconds: 1
