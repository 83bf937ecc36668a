//! What instances, hosts and volumes count towards, under the codes of Service Quotas.

use slipway_driver::{Amount, Resources};

use crate::config::Volume;

/// The families by the start of their names, each with its codes for on-demand and for spot vCPUs. The first that
/// matches counts.
const FAMILIES: [(&[&str], &str, Option<&str>); 10] = [
    (&["dl"], "L-6E869C2A", Some("L-85EED4F7")),
    (&["inf"], "L-1945791B", Some("L-B5D1601B")),
    (&["trn"], "L-2C3B7624", Some("L-6B0D517C")),
    (&["hpc"], "L-F7808C92", None),
    (&["u"], "L-43DA4232", None),
    (&["g", "vt"], "L-DB2E81BA", Some("L-3819A6DF")),
    (&["p"], "L-417A185B", Some("L-7212CCBC")),
    (&["f"], "L-74FC7D96", Some("L-88CF9481")),
    (&["x"], "L-7295265B", Some("L-E3A00192")),
    (&["a", "c", "d", "h", "i", "m", "r", "t", "z"], "L-1216C47A", Some("L-34B43A08")),
];
/// The types of volume, each with its codes for size and for IOPS.
const VOLUMES: [(&str, &str, Option<&str>); 7] = [
    ("gp2", "L-D18FCD1D", None),
    ("gp3", "L-7A658B76", None),
    ("io1", "L-FD252861", Some("L-B3A130E6")),
    ("io2", "L-09BD8365", Some("L-8D977E7E")),
    ("st1", "L-82ACEF56", None),
    ("sc1", "L-17AF77E8", None),
    ("standard", "L-9CF3C2EB", None),
];
/// The codes of the usual families of dedicated hosts. Any other's is found by its quota's name.
const HOSTS: [(&str, &str); 7] = [
    ("mac1", "L-A8448DC5"),
    ("mac2", "L-5D8DADF5"),
    ("mac2-m2", "L-B90B5B66"),
    ("mac2-m2pro", "L-14F120D1"),
    ("t3", "L-1586174D"),
    ("m5", "L-8B7BF662"),
    ("c5", "L-81657574"),
];
pub const GIB_PER_TIB: f64 = 1024.0;

/// The size of an instance type.
#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    pub cores: i64,
    pub vcpus: i64,
    pub ram: i64,
}

pub fn of_instance(kind: &str, size: Size, is_spot: bool) -> Resources {
    let family = FAMILIES.iter().find(|(starts, ..)| starts.iter().any(|start| kind.starts_with(start)));
    let code = family.and_then(|(_, on_demand, spot)| if is_spot { *spot } else { Some(*on_demand) });
    let mut cost = Resources::instance(size.cores.into(), size.ram.into());
    cost.extend(code.map(|code| (code, Amount::from(size.vcpus))));
    cost
}

/// A fleet's type is known only after its launch. Until then it costs what its largest would, in each resource that all
/// of its types use.
pub fn of_largest(costs: impl Iterator<Item = Resources>) -> Resources {
    let larger = |one: Resources, other: Resources| {
        one.iter().filter_map(|(name, amount)| Some((name.clone(), amount.max(other.get(name)?)))).collect()
    };
    costs.reduce(larger).unwrap_or_default()
}

/// An instance on a dedicated host counts only as that host. `code_of` looks up a quota by its name.
pub fn of_host(kind: &str, code_of: impl FnOnce(&str) -> Option<String>) -> Resources {
    let family = kind.split('.').next().unwrap_or_default();
    let known = HOSTS.iter().find(|(name, _)| *name == family).map(|(_, code)| (*code).to_owned());
    let mut cost = Resources::instance(Amount::ZERO, Amount::ZERO);
    cost.extend(
        known
            .or_else(|| code_of(&format!("Running Dedicated {family} Hosts")))
            .as_deref()
            .map(|code| (code, Amount::from(1))),
    );
    cost
}

pub fn of_volume(Volume { kind, gibibytes, iops, .. }: &Volume) -> Resources {
    let Some((_, size_code, iops_code)) = VOLUMES.iter().find(|(name, ..)| Some(*name) == kind.as_deref())
    else {
        return Resources::default();
    };
    let amounts = [Some(*size_code).zip(*gibibytes), iops_code.zip(*iops)];
    amounts.into_iter().flatten().map(|(code, amount)| (code, i64::from(amount))).collect()
}

/// Whether the quota is stated in TiB, while costs are in GiB.
pub fn is_volume_size(code: &str) -> bool {
    VOLUMES.iter().any(|(_, size_code, _)| *size_code == code)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_family_has_its_code() {
        let code =
            |kind| of_instance(kind, Size::default(), false).iter().next().map(|(code, _)| code.to_string());
        let kinds = [
            "t3.nano",
            "im4gn.large",
            "inf2.xlarge",
            "gr6.4xlarge",
            "trn1.2xlarge",
            "u-6tb1.metal",
            "dl1.24xlarge",
        ];
        let codes = [
            "L-1216C47A",
            "L-1216C47A",
            "L-1945791B",
            "L-DB2E81BA",
            "L-2C3B7624",
            "L-43DA4232",
            "L-6E869C2A",
        ];
        assert_eq!(kinds.map(code), codes.map(|code| Some(code.to_owned())));
    }

    #[test]
    fn a_fleet_is_held_up_by_no_quota_that_only_some_of_its_types_need() {
        let cost = |kind, cores, ram| of_instance(kind, Size { cores, vcpus: 2 * cores, ram }, false);
        let same = of_largest([cost("t3.a", 1, 8), cost("m5.b", 2, 4)].into_iter());
        assert_eq!(
            same,
            Resources::from_iter([("cores", 2), ("instances", 1), ("ram", 8), ("L-1216C47A", 4)])
        );
        assert_eq!(
            of_largest([cost("t3.a", 1, 8), cost("g5.b", 2, 4)].into_iter()),
            Resources::instance(2.into(), 8.into())
        );
    }
}
