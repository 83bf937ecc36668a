//! How a job connects to a node, and the wait until it can.

use std::time::Duration;

use slipway_driver::{Connection, Details, Error, ErrorKind, Progress, Result};
use slipway_keyscan::{Depth, HostKey, Scanner, Target};
use slipway_yaml::Section;

#[derive(Clone, Debug, Default, PartialEq)]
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

    /// For a diskimage, which has the other keys at the top level.
    pub fn read_connection(section: &Section) -> Self {
        let connection_type = section.get("connection-type").unwrap_or_else(|| "ssh".to_owned());
        let port =
            section.get("connection-port").unwrap_or(if connection_type == "winrm" { 5986 } else { 22 });
        Self { connection_type, port, ..Self::default() }
    }

    pub fn details(&self) -> Details {
        Details {
            connection_type: Some(self.connection_type.clone()),
            connection_port: Some(Connection::Port(self.port)),
            username: self.username.clone(),
            python_path: self.python_path.clone(),
            shell_type: self.shell_type.clone(),
            ..Details::default()
        }
    }

    /// Waits for `host` to answer, and gives its keys if it speaks SSH.
    pub async fn scan(
        &self,
        scanner: &Scanner,
        host: &str,
        boot_timeout: Duration,
        progress: &Progress,
    ) -> Result<Vec<String>> {
        let target = Target { host: host.into(), port: self.port, depth: Depth::of(&self.connection_type) };
        let place = format!("{host} port {}", self.port);
        progress.waiting(format!("{place} does not answer yet"));
        let answer = scanner.wait_for(&target, boot_timeout).await.map_err(|why| {
            let seconds = boot_timeout.as_secs_f64();
            let message = format!("{place} is not up within the boot-timeout of {seconds} s: {why}");
            Error::new(ErrorKind::TryAgain, message).counted_as("keyscan")
        })?;
        Ok(answer.keys.iter().map(HostKey::to_string).collect())
    }
}
