# A site on Azure, with machines and container groups. doc/configuration.md,
# doc/drivers/azure.md and azure-container-groups.md describe every key.
# Nodepool has no container groups, so it accepts only the first provider.
zookeeper-servers:
  - host: zk.example.org
zookeeper-tls:
  ca: /etc/nodepool/tls/ca.pem
  cert: /etc/nodepool/tls/client.pem
  key: /etc/nodepool/tls/client.key

labels:
  - name: ubuntu
    min-ready: 1
  - name: python-and-postgres

providers:
  - name: azure-machines
    driver: azure
    auth-path: /etc/nodepool/azure.json
    location: eastus
    resource-group: ci
    # Only Nodepool needs this.
    resource-group-location: eastus
    network: {network: ci, subnet: machines}
    # The launcher and Zuul's executors have a route to this network.
    public-ipv4: false
    cloud-images:
      - name: ubuntu
        username: zuul
        key: ssh-ed25519 AAAA... zuul
        image-reference:
          publisher: Canonical
          offer: ubuntu-24_04-lts
          sku: server
          version: latest
    pools:
      - name: main
        max-servers: 20
        labels:
          - name: ubuntu
            cloud-image: ubuntu
            hardware-profile: {vm-size: Standard_D2s_v5}
            volume-size: 40
            dynamic-tags:
              zuul_tenant: "{request.tenant_name}"

  # A subnet that is delegated to container groups takes no machine, so they
  # have a provider of their own.
  - name: azure-groups
    driver: azure
    auth-path: /etc/nodepool/azure.json
    location: eastus
    resource-group: ci
    network: {network: ci, subnet: containers}
    pools:
      - name: main
        max-servers: 20
        labels:
          - name: python-and-postgres
            type: container-group
            username: zuul
            spec:
              containers:
                # Its image runs an sshd, which reads /etc/ssh/authorized/zuul.
                - name: python
                  image: registry.example.org/ci/python-sshd:3.13
                  ports: [{containerPort: 22}]
                  resources: {requests: {cpu: 1500m, memory: 3G}}
                  volumeMounts: [{name: authorized, mountPath: /etc/ssh/authorized}]
                - name: postgres
                  image: registry.example.org/ci/postgres:17
                  env: [{name: POSTGRES_PASSWORD, secureValue: change-me}]
                  resources: {requests: {cpu: 500m, memory: 1G}}
              volumes:
                - name: authorized
                  secret: {zuul: ssh-ed25519 AAAA... zuul}
