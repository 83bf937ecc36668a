# A site with hosts that exist already. doc/configuration.md and doc/drivers/static.md
# describe every key.
zookeeper-servers:
  - host: zk.example.org
zookeeper-tls:
  ca: /etc/nodepool/tls/ca.pem
  cert: /etc/nodepool/tls/client.pem
  key: /etc/nodepool/tls/client.key

labels:
  - name: debian
  - name: debian-arm64
  - name: windows
  - name: switch

providers:
  - name: rack
    driver: static
    pools:
      - name: main
        node-attributes:
          executor-zone: basement
        nodes:
          - name: build1.example.org
            labels: [debian, debian-arm64]
            max-parallel-jobs: 4
            python-path: /usr/bin/python3
            # From /etc/ssh/ssh_host_ed25519_key.pub on the host.
            host-key: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBWYULIfdpzXEifwr1ohpyjtUt1nbWkeP7tB/+ZiCnhP

          - name: windows1.example.org
            labels: windows
            connection-type: winrm
            connection-port: 5986
            shell-type: cmd

          - name: 192.0.2.10
            labels: switch
            connection-type: network_cli
            username: admin
            timeout: 15
