# Public clouds that `profile:` can name without a clouds-public.yaml.
auro:
  auth: {auth_url: "https://api.van2.auro.io:5000/v3", user_domain_name: Default, project_domain_name: Default}
  regions: [RegionOne]
binero:
  auth: {auth_url: "https://auth.binero.cloud:5000/v3"}
  regions: [europe-se-1]
citycloud:
  auth: {auth_url: "https://{region_name}.citycloud.com:5000/v3"}
  regions: [Buf1, Fra1, Sto2, Kna1, dx1, tky1]
dreamcompute:
  auth: {auth_url: "https://iad2.dream.io:5000"}
  regions: [RegionOne]
elastx:
  auth: {auth_url: "https://ops.elastx.cloud:5000/v3"}
  regions: [se-sto]
limestonenetworks:
  auth: {auth_url: "https://auth.cloud.lstn.net:5000/v3"}
  regions: [us-dfw-1, us-slc]
  networks:
    - {name: Public Internet, routes_externally: true, default_interface: true, nat_source: true}
    - {name: Private Network (10.0.0.0/8 only)}
    - {name: Private Network (Floating Public), nat_destination: true}
otc:
  auth: {auth_url: "https://iam.{region_name}.otc.t-systems.com/v3"}
  regions: [eu-de, eu-nl]
ovh:
  auth: {auth_url: "https://auth.cloud.ovh.net", user_domain_name: Default, project_domain_name: Default}
  floating_ip_source: none
ovh-us:
  auth: {auth_url: "https://auth.cloud.ovh.us", user_domain_name: Default, project_domain_name: Default}
  regions: [US-EAST-VA-1, US-WEST-OR-1, US-EAST-VA, US-WEST-OR]
  floating_ip_source: none
rackspace:
  auth: {auth_url: "https://identity.api.rackspacecloud.com/v2.0"}
  regions: [DFW, HKG, IAD, ORD, SYD, LON]
  floating_ip_source: none
  has_network: false
  compute_service_name: cloudServersOpenStack
  block_storage_endpoint_override: "https://{region_name}.blockstorage.api.rackspacecloud.com/v2/"
switchcloud:
  auth: {auth_url: "https://identity.compute.cloud.switch.ch/v3"}
  regions: [zhw, zhc]
switchengines:
  auth: {auth_url: "https://keystone.cloud.switch.ch:5000/v3"}
  regions: [LS, ZH]
vexxhost:
  auth: {auth_url: "https://auth.vexxhost.net/v3"}
  floating_ip_source: none
zetta:
  auth: {auth_url: "https://identity.api.zetta.io/v3"}
  regions: [no-osl1]
