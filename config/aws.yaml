# A site on one AWS region. doc/configuration.md and doc/drivers/aws.md describe
# every key, and aws-policy.json has the rights that the launcher needs.
zookeeper-servers:
  - host: zk.example.org
zookeeper-tls:
  ca: /etc/nodepool/tls/ca.pem
  cert: /etc/nodepool/tls/client.pem
  key: /etc/nodepool/tls/client.key

labels:
  - name: debian
    min-ready: 1
  - name: debian-spot

providers:
  - name: ec2
    driver: aws
    region-name: us-east-1
    cloud-images:
      - name: debian
        username: admin
        image-filters:
          - {name: name, values: ["debian-12-amd64-*"]}
          # Debian's account.
          - {name: owner-id, values: ["136693071363"]}
    pools:
      - name: main
        max-servers: 40
        subnet-id: subnet-0123456789abcdef0
        security-group-id: sg-0123456789abcdef0
        labels:
          - name: debian
            cloud-image: debian
            instance-type: t3.large
            key-name: zuul
            imdsv2: required
            volume-size: 40
            dynamic-tags:
              zuul_tenant: "{request.tenant_name}"

          - name: debian-spot
            cloud-image: debian
            key-name: zuul
            use-spot: true
            fleet:
              instance-types: [m6i.xlarge, m6a.xlarge]
              allocation-strategy: price-capacity-optimized
