//! The `webapp` section.

use slipway_yaml::Section;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Webapp {
    pub address: String,
    pub port: u16,
    /// Whether the routes show job names and backends' messages. The port has no login.
    pub details: bool,
}

impl Default for Webapp {
    fn default() -> Self {
        Self { address: "0.0.0.0".to_owned(), port: 8005, details: false }
    }
}

impl Webapp {
    pub(super) fn read(root: &Section) -> Self {
        let default = Self::default();
        let Some(webapp) = root.section("webapp") else { return default };
        Self {
            address: webapp.get("listen_address").unwrap_or(default.address),
            port: webapp.get("port").unwrap_or(default.port),
            details: webapp.get("details").unwrap_or(default.details),
        }
    }
}
