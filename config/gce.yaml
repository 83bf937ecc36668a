# A site on one zone of Google Compute Engine. doc/configuration.md and
# doc/drivers/gce.md describe every key.
zookeeper-servers:
  - host: zk.example.org
zookeeper-tls:
  ca: /etc/nodepool/tls/ca.pem
  cert: /etc/nodepool/tls/client.pem
  key: /etc/nodepool/tls/client.key

labels:
  - name: debian
    min-ready: 1
  - name: debian-large

providers:
  - name: google
    driver: gce
    project: example-ci
    region: us-central1
    zone: us-central1-a
    cloud-images:
      - name: debian
        image-project: debian-cloud
        image-family: debian-12
        username: zuul
        # The public half of the executors' key.
        key: ssh-ed25519 AAAA... zuul
    pools:
      - name: main
        max-servers: 20
        labels:
          - name: debian
            cloud-image: debian
            instance-type: e2-medium

          - name: debian-large
            cloud-image: debian
            instance-type: n2-standard-2
            volume-type: pd-balanced
            volume-size: 40
