//! How a job connects to a node, and the wait until it can.

use std::time::Duration;

use serde::Serialize;
use slipway_driver::{Connection, Error, ErrorKind, NodeInfo, Progress, Result};
use slipway_keyscan::{Depth, HostKey, Scanner, Target};
use slipway_yaml::Section;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Access {
    pub connection_type: String,
    pub port: u16,
    pub username: Option<String>,
    pub python_path: Option<String>,
    pub shell_type: Option<String>,
}

impl Access {
    pub fn read(section: &Section) -> Self {
        Self {
            username: section.get("username"),
            python_path: section.get("python-path").or_else(|| Some("auto".to_owned())),
            shell_type: section.get("shell-type"),
            ..Self::read_connection(section)
        }
    }

    /// Reads the connection's keys alone. A diskimage has its other keys at the top level.
    pub fn read_connection(section: &Section) -> Self {
        let connection_type = section.get("connection-type").unwrap_or_else(|| "ssh".to_owned());
        let port =
            section.get("connection-port").unwrap_or(if connection_type == "winrm" { 5986 } else { 22 });
        Self { connection_type, port, ..Self::default() }
    }

    pub fn info(&self) -> NodeInfo {
        NodeInfo {
            connection_type: Some(self.connection_type.clone()),
            connection_port: Some(Connection::Port(self.port)),
            username: self.username.clone(),
            python_path: self.python_path.clone(),
            shell_type: self.shell_type.clone(),
            ..NodeInfo::default()
        }
    }
}

/// Waits for the node to answer at the address and port of its record, and returns its keys if it speaks SSH.
pub(crate) async fn scan(
    scanner: &Scanner,
    node: &NodeInfo,
    boot_timeout: Duration,
    progress: &Progress,
) -> Result<Vec<String>> {
    let (Some(host), Some(Connection::Port(port))) = (&node.interface_ip, &node.connection_port) else {
        return Err(Error::new(ErrorKind::Never, "its driver has given it no address and port"));
    };
    let depth = Depth::of(node.connection_type.as_deref().unwrap_or_default());
    let (target, place) =
        (Target { host: host.as_str().into(), port: *port, depth }, format!("{host} port {port}"));
    progress.waiting(format!("{place} does not answer yet"));
    let answer = scanner.wait_for(&target, boot_timeout).await.map_err(|cause| {
        let step = format!("{place} is not up within the boot-timeout of {} s", boot_timeout.as_secs_f64());
        Error::from_cause(ErrorKind::TryAgain, cause).during(step).counted_as("keyscan")
    })?;
    Ok(answer.keys.iter().map(HostKey::to_string).collect())
}
