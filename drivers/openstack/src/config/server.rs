//! A label whose nodes are Nova servers.

use serde::Serialize;
use slipway_cloud::tags::Properties;
use slipway_driver::Resources;
use slipway_yaml::Section;

use super::{Image, Images, VOLUME_GB, VOLUMES, lacks_both, text};

#[derive(Debug, Serialize)]
pub struct ServerLabel {
    pub image: Image,
    pub flavor: FlavorWish,
    /// Names or ids, in the order of the interfaces.
    pub networks: Vec<String>,
    pub volume: Option<RootVolume>,
    pub key_name: Option<String>,
    pub userdata: Option<String>,
    #[serde(skip)]
    pub console_log: bool,
    pub properties: Properties,
}

#[derive(Debug, PartialEq, Serialize)]
pub enum FlavorWish {
    /// A name or an id.
    Named(String),
    /// The smallest with this many MiB, and this text in its name.
    AtLeast { ram: i64, containing: String },
}

#[derive(Debug, PartialEq, Serialize)]
pub struct RootVolume {
    pub gigabytes: u32,
    pub kind: Option<String>,
}

impl ServerLabel {
    /// The error says why no launch can work, and has been reported.
    pub(super) fn read(label: &Section, images: &Images, networks: &[String]) -> Result<Box<Self>, String> {
        let (image, flavor) = (images.of(label), read_flavor(label));
        let volume = RootVolume {
            gigabytes: label.get("volume-size").unwrap_or(50),
            kind: text(label, "volume-type"),
        };
        Ok(Box::new(Self {
            networks: label.get("networks").unwrap_or_else(|| networks.to_vec()),
            volume: label.get("boot-from-volume").unwrap_or(false).then_some(volume),
            key_name: text(label, "key-name"),
            userdata: text(label, "userdata"),
            console_log: label.get("console-log").unwrap_or(false),
            properties: Properties::read(label, "instance-properties", "dynamic-instance-properties"),
            // Last, so that a flaw leaves no key unread.
            image: image?,
            flavor: flavor?,
        }))
    }

    /// The cost of a server with a flavor of this size.
    pub fn cost(&self, cores: i64, ram: i64) -> Resources {
        let mut cost = Resources::instance(cores.into(), ram.into());
        if let Some(volume) = &self.volume {
            cost += &Resources::from_iter([(VOLUMES, 1), (VOLUME_GB, i64::from(volume.gigabytes))]);
        }
        cost
    }
}

fn read_flavor(label: &Section) -> Result<FlavorWish, String> {
    match (label.get::<i64>("min-ram").filter(|ram| *ram != 0), text(label, "flavor-name")) {
        (Some(ram), name) => Ok(FlavorWish::AtLeast { ram, containing: name.unwrap_or_default() }),
        (None, Some(name)) => Ok(FlavorWish::Named(name)),
        (None, None) => Err(lacks_both(label, ["flavor-name", "min-ram"])),
    }
}
