# Small jobs that share large EC2 instances. doc/configuration.md and doc/drivers/metastatic.md
# describe every key.
zookeeper-servers:
  - host: zk.example.org
zookeeper-tls:
  ca: /etc/nodepool/tls/ca.pem
  cert: /etc/nodepool/tls/client.pem
  key: /etc/nodepool/tls/client.key

labels:
  - name: lint
  - name: debian-large

providers:
  - name: slots
    driver: metastatic
    pools:
      - name: main
        max-servers: 32
        host-key-checking: true
        labels:
          - name: lint
            backing-label: debian-large
            max-parallel-jobs: 8
            grace-time: 600
            # A new instance each day, with the newest image and nothing that jobs have left.
            max-age: 86400

  # Any driver will do, and it may be in another launcher's file.
  - name: ec2
    driver: aws
    region-name: us-east-1
    cloud-images:
      - name: debian
        image-id: ami-0123456789abcdef0
        username: admin
    pools:
      - name: main
        max-servers: 4
        labels:
          - name: debian-large
            cloud-image: debian
            instance-type: m7i.2xlarge
            key-name: zuul
