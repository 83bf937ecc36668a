# A site on one OpenStack project. doc/configuration.md and doc/drivers/openstack.md
# describe every key, and doc/drivers/openstack-clouds.md the credentials.
zookeeper-servers:
  - host: zk.example.org
zookeeper-tls:
  ca: /etc/nodepool/tls/ca.pem
  cert: /etc/nodepool/tls/client.pem
  key: /etc/nodepool/tls/client.key

labels:
  - name: debian
    min-ready: 2
  - name: ubuntu-large

# nodepool-builder reads this file too, and builds and uploads these.
diskimages:
  - name: debian
    elements: [debian-minimal, vm, simple-init, openssh-server, zuul-worker]
    release: bookworm
    username: zuul

providers:
  - name: sky
    driver: openstack
    # An entry in clouds.yaml.
    cloud: sky
    region-name: RegionOne
    boot-timeout: 120
    launch-timeout: 600
    diskimages:
      - name: debian
        config-drive: true
    cloud-images:
      - name: ubuntu
        image-name: Ubuntu 24.04
        username: ubuntu
    pools:
      - name: main
        max-servers: 40
        networks: [ci]
        security-groups: [default, zuul-executors]
        labels:
          - name: debian
            diskimage: debian
            min-ram: 8000
            console-log: true
            dynamic-instance-properties:
              zuul_tenant: "{request.tenant_name}"

          - name: ubuntu-large
            cloud-image: ubuntu
            flavor-name: m1.xlarge
            key-name: zuul
            boot-from-volume: true
            volume-size: 80
