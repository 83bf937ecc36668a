//! The calls that a launch makes, as JSON under the names of EC2's form fields. These functions are pure.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use slipway_cloud::mark::{PROVIDER, Tags};
use slipway_driver::{HIDDEN, LaunchSpec, Part, Result, Stamp};

use crate::config::{ImageSource, Label, Pool, Provider, Volume};

/// Nodepool knows a provider's templates by this.
const TEMPLATE_PREFIX: &str = "nodepool-launch-template-";
/// The tag that says which pool and label a template is for.
pub const TEMPLATE_OWNER: &str = "slipway_label";

/// An image as EC2 has it.
#[derive(Clone, Debug, Default)]
pub struct Ami {
    pub id: String,
    /// The root volume's device and settings. `None` if that is no EBS volume.
    pub root: Option<(String, Volume)>,
    /// What the root volume is made from.
    pub snapshot: Option<String>,
}

/// All that the calls of one launch are made from.
pub struct LaunchInputs<'a> {
    pub provider: &'a Provider,
    pub launch: &'a LaunchSpec,
    pub pool: &'a Pool,
    pub label: &'a Label,
    pub image: Ami,
}

fn tag_lists(kinds: &[&str], tags: &Tags) -> Value {
    let tags = Vec::from_iter(tags.iter().map(|(key, value)| json!({"Key": key, "Value": value})));
    kinds.iter().map(|kind| json!({"ResourceType": kind, "Tag": tags})).collect()
}

impl LaunchInputs<'_> {
    pub fn tags(&self) -> Tags {
        let mut tags = self.label.tags.tags(&self.provider.name, self.launch);
        tags.insert("Name".to_owned(), format!("np{}", self.launch.node));
        tags
    }

    /// What `RunInstances` and a launch template have in common.
    fn machine(&self, subnet: Option<&str>) -> Value {
        let (label, network) = (self.label, &self.pool.network);
        let Volume { kind, gibibytes, iops, throughput } = &label.volume;
        // What is left out comes from the image. Its IOPS would not suit every other type of volume.
        let root = self.image.root.as_ref().map(|(device, of_image)| {
            let (kind, gibibytes) =
                (kind.as_ref().or(of_image.kind.as_ref()), gibibytes.or(of_image.gibibytes));
            let ebs = json!({
                "DeleteOnTermination": true, "VolumeType": kind, "VolumeSize": gibibytes, "Iops": iops,
                "Throughput": throughput,
            });
            json!([{"DeviceName": device, "Ebs": ebs}])
        });
        json!({
            "KeyName": label.key_name,
            "EbsOptimized": label.is_ebs_optimized,
            "NetworkInterface": [{
                "DeviceIndex": 0,
                "AssociatePublicIpAddress": network.public_ipv4,
                "SubnetId": subnet,
                "SecurityGroupId": network.security_groups,
                "Ipv6AddressCount": network.public_ipv6.then_some(1),
            }],
            "BlockDeviceMapping": root,
            "UserData": label.userdata.as_ref().map(|text| BASE64_STANDARD.encode(text)),
            "IamInstanceProfile": label.instance_profile,
            "MetadataOptions": label.imdsv2.as_ref().map(|it| json!({"HttpTokens": it, "HttpEndpoint": "enabled"})),
        })
    }

    /// A subnet has a zone of its own. Without one, the request's nodes share the zone that the core has chosen.
    fn zone(&self, subnet: Option<&str>) -> Option<&str> {
        self.pool.network.zone.as_deref().or(self.launch.zone.as_deref().filter(|_| subnet.is_none()))
    }

    pub fn allocate_hosts(&self) -> Value {
        json!({
            "AvailabilityZone": self.pool.network.zone,
            "InstanceType": self.label.instance_types.first(),
            "Quantity": 1,
            "AutoPlacement": "off",
            "HostRecovery": "off",
            "HostMaintenance": "off",
            "TagSpecification": tag_lists(&["dedicated-host"], &self.tags()),
        })
    }

    pub fn run_instances(&self, subnet: Option<&str>, host: Option<&str>) -> Value {
        let mut call = self.machine(subnet);
        if let Some(root) = call.pointer_mut("/BlockDeviceMapping/0/Ebs") {
            root["SnapshotId"] = json!(self.image.snapshot);
        }
        call["ImageId"] = self.image.id.as_str().into();
        call["InstanceType"] = json!(self.label.instance_types.first());
        (call["MinCount"], call["MaxCount"]) = (1.into(), 1.into());
        call["TagSpecification"] = tag_lists(&["instance", "volume"], &self.tags());
        let on_host = host.map(|_| "host");
        call["Placement"] = json!({"AvailabilityZone": self.zone(subnet), "HostId": host, "Tenancy": on_host, "Affinity": on_host});
        if self.label.is_spot {
            let options =
                json!({"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"});
            call["InstanceMarketOptions"] = json!({"MarketType": "spot", "SpotOptions": options});
        }
        call
    }

    /// The tags by which a label's earlier templates are found.
    pub fn template_tags(&self) -> Tags {
        let (owner, site) =
            (format!("{}/{}", self.launch.pool, self.launch.label), &self.launch.claim.stamp.site);
        let tags = [
            ("nodepool_managed", "True"),
            (PROVIDER, &self.provider.name),
            (Stamp::SITE_KEY, site),
            (TEMPLATE_OWNER, &owner),
        ];
        tags.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    /// Returns the template's name too, which is a digest of all else.
    pub fn create_launch_template(&self) -> (String, Value) {
        let tags = tag_lists(&["launch-template"], &self.template_tags());
        let mut call = json!({"LaunchTemplateData": self.machine(None), "TagSpecification": tags});
        // Nothing sweeps interfaces.
        call["LaunchTemplateData"]["NetworkInterface"][0]["DeleteOnTermination"] = true.into();
        let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, call.to_string().as_bytes());
        let name =
            digest.as_ref().iter().fold(TEMPLATE_PREFIX.to_owned(), |name, byte| format!("{name}{byte:02x}"));
        call["LaunchTemplateName"] = name.as_str().into();
        (name, call)
    }

    /// The fleet may choose any of the types in any of the subnets.
    pub fn create_fleet(&self, template: &str, subnets: &[Option<&str>]) -> Value {
        let overrides = self.label.instance_types.iter().enumerate().flat_map(|(priority, kind)| {
            subnets.iter().map(move |subnet| {
                let zone = self.zone(*subnet).filter(|_| subnet.is_none());
                json!({
                    "ImageId": self.image.id, "InstanceType": kind, "SubnetId": subnet, "AvailabilityZone": zone,
                    "Priority": priority,
                })
            })
        });
        let (market, options) =
            if self.label.is_spot { ("spot", "SpotOptions") } else { ("on-demand", "OnDemandOptions") };
        json!({
            "Type": "instant",
            "TargetCapacitySpecification": {"TotalTargetCapacity": 1, "DefaultTargetCapacityType": market},
            options: {"AllocationStrategy": self.label.strategy},
            "LaunchTemplateConfigs": [{
                "LaunchTemplateSpecification": {"LaunchTemplateName": template, "Version": "$Latest"},
                "Overrides": Vec::from_iter(overrides),
            }],
            "TagSpecification": tag_lists(&["instance", "volume"], &self.tags()),
        })
    }
}

/// A launch's calls, without asking AWS.
pub fn preview(provider: &Provider, launch: &LaunchSpec) -> Result<Vec<Part>> {
    let (pool, label) = provider.label_of(launch)?;
    let id = match &label.image.source {
        ImageSource::Id(id) => id.clone(),
        ImageSource::Upload => format!("<id of the newest upload of {}>", label.image.name),
        ImageSource::Filters(_) => format!("<id of the newest image that {} matches>", label.image.name),
    };
    let image =
        Ami { id, root: Some(("<the image's root device>".to_owned(), Volume::default())), snapshot: None };
    let inputs = LaunchInputs { provider, launch, pool, label, image };
    let subnets = Vec::from_iter(pool.network.subnets.iter().map(|id| Some(id.as_str())));
    let subnets = if subnets.is_empty() { vec![None] } else { subnets };
    let calls = match (&label.strategy, label.has_own_host) {
        (Some(_), _) => {
            let template = inputs.create_launch_template().1;
            vec![
                ("CreateLaunchTemplate", template),
                ("CreateFleet", inputs.create_fleet("<the template's name>", &subnets)),
            ]
        }
        (None, true) => {
            vec![
                ("AllocateHosts", inputs.allocate_hosts()),
                ("RunInstances", inputs.run_instances(subnets[0], Some("<the host's id>"))),
            ]
        }
        (None, false) => vec![("RunInstances", inputs.run_instances(subnets[0], None))],
    };
    let part = |(action, mut call): (&str, Value)| {
        // It often sets passwords.
        for place in ["/UserData", "/LaunchTemplateData/UserData"] {
            call.pointer_mut(place)
                .filter(|it| !it.is_null())
                .into_iter()
                .for_each(|userdata| *userdata = HIDDEN.into());
        }
        Part::new(action, &format!("np{}", launch.node), as_sent(call))
    };
    Ok(calls.into_iter().map(part).collect())
}

/// Without the nulls and the empty parts, for which a form has no field.
fn as_sent(call: Value) -> Value {
    let is_sent = |value: &Value| !(value.is_null() || *value == json!([]) || *value == json!({}));
    match call {
        Value::Object(fields) => {
            fields.into_iter().map(|(key, it)| (key, as_sent(it))).filter(|(_, it)| is_sent(it)).collect()
        }
        Value::Array(items) => items.into_iter().map(as_sent).collect(),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::{PLAIN, provider};

    fn calls(pool: &str, label: &str) -> Vec<Value> {
        let parts = preview(&provider(pool, label), &LaunchSpec::sample(&"main".into(), &"vm".into()));
        parts.unwrap().into_iter().map(|part| part.body).collect()
    }

    #[test]
    fn no_tag_of_a_label_replaces_the_mark_or_the_name() {
        let call = &calls("", &format!("{PLAIN}, tags: {{Name: x, nodepool_node_id: x, cheap: true}}"))[0];
        let tags = call["TagSpecification"][1]["Tag"].as_array().unwrap();
        let value = |key| tags.iter().find(|tag| tag["Key"] == key).map(|tag| tag["Value"].clone());
        assert_eq!(
            json!(["Name", "nodepool_node_id", "cheap"].map(value)),
            json!(["np0000000000", "0000000000", "True"])
        );
    }

    #[test]
    fn a_fleet_has_all_of_its_labels_keys_and_ranks_its_types() {
        let label = "cloud-image: stock, fleet: {instance-types: [a, b], allocation-strategy: prioritized}, userdata: sécret,
            iam-instance-profile: {name: ci}, ebs-optimized: true";
        let calls = calls("subnet-ids: [s1, s2], public-ipv4: false", label);
        let data = &calls[0]["LaunchTemplateData"];
        let settings = [
            &data["IamInstanceProfile"]["Name"],
            &data["EbsOptimized"],
            &data["UserData"],
            &data["NetworkInterface"],
        ];
        assert_eq!(
            json!(settings),
            json!(["ci", true, HIDDEN, [{"DeviceIndex": 0, "AssociatePublicIpAddress": false, "DeleteOnTermination": true}]])
        );
        let overrides = calls[1]["LaunchTemplateConfigs"][0]["Overrides"].as_array().unwrap();
        let choices = Value::from_iter(
            overrides.iter().map(|it| json!([it["InstanceType"], it["SubnetId"], it["Priority"]])),
        );
        assert_eq!(choices, json!([["a", "s1", 0], ["a", "s2", 0], ["b", "s1", 1], ["b", "s2", 1]]));
    }
}
