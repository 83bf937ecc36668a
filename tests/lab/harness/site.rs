use std::path::PathBuf;
use std::process::Stdio;

use tempfile::TempDir;
use tokio::process::Command;

use super::{Account, Cluster, IMAGE, Launcher, Zuul, lab};

/// One test's installation: a chroot, a directory, and a name for its providers and pools.
pub struct Site {
    /// Unique in the lab, and a DNS label.
    pub name: String,
    pub zuul: Zuul,
    pub cluster: Cluster,
    /// Has the rights of `config/rbac/kubernetes.yaml`. Launchers use it unless another is installed.
    pub account: Account,
    /// What configurations name as ZooKeeper's port. Set it to go through a relay.
    pub zookeeper_port: u16,
    /// For the binary, on top of the lab's.
    pub env: Vec<(String, String)>,
    dir: TempDir,
}

impl Site {
    pub async fn new() -> Self {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let name = format!("t{}", &uuid::Uuid::new_v4().simple().to_string()[..8]);
        let cluster = Cluster::connect(&name).await;
        let account = Account::new(&cluster.client, &name).await;
        account.grant(None, &Account::rules_of("kubernetes")).await;
        let mut site = Self {
            account: account.clone(),
            zuul: Zuul::connect(&name).await,
            cluster,
            zookeeper_port: lab("ZK_PORT").parse().unwrap(),
            env: Vec::new(),
            dir: tempfile::tempdir().unwrap(),
            name,
        };
        account.install(&mut site);
        site
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.dir.path().join(file)
    }

    /// Two lines, so the first line of a body is line 3.
    pub fn zookeeper_settings(&self) -> String {
        let [host, ca, cert, key] = ["ZK_HOST", "ZK_CA", "ZK_CERT", "ZK_KEY"].map(lab);
        format!(
            "zookeeper-servers: [{{host: {host}, port: {}, chroot: /{}}}]\n\
             zookeeper-tls: {{ca: {ca}, cert: {cert}, key: {key}}}\n",
            self.zookeeper_port, self.name
        )
    }

    /// Replaces a file in one step. `SITE` and `IMAGE` stand for the site's name and the lab's image.
    pub fn write(&self, file: &str, text: &str) -> PathBuf {
        std::fs::write(self.path("new"), text.replace("SITE", &self.name).replace("IMAGE", IMAGE)).unwrap();
        std::fs::rename(self.path("new"), self.path(file)).unwrap();
        self.path(file)
    }

    /// Writes the ZooKeeper settings and `body`, which may be indented as a whole.
    pub fn configure_as(&self, file: &str, body: &str) -> PathBuf {
        let body = body.trim_start_matches('\n').trim_end();
        let indent = body.len() - body.trim_start().len();
        let lines = body.lines().map(|line| format!("{}\n", line.get(indent..).unwrap_or_default()));
        // Each launcher needs a port of its own.
        let webapp = "webapp: {listen_address: 127.0.0.1, port: 0";
        let body = String::from_iter(lines).replace("webapp: {details", &format!("{webapp}, details"));
        let last = if body.contains("webapp:") { String::new() } else { format!("{webapp}}}\n") };
        self.write(file, &(self.zookeeper_settings() + &body + &last))
    }

    pub fn configure(&self, body: &str) -> PathBuf {
        self.configure_as("nodepool.yaml", body)
    }

    /// Starts a launcher on `body`, and waits until it has registered.
    pub async fn start(&self, body: &str) -> Launcher {
        self.start_as("nodepool.yaml", body).await
    }

    pub async fn start_as(&self, file: &str, body: &str) -> Launcher {
        let config = self.configure_as(file, body);
        let launcher = self.spawn(&["launcher", "-d", "-c", config.to_str().unwrap()]);
        launcher.wait_for_log("Registered pool").await;
        launcher
    }

    /// Runs the binary in the background, in the site's directory.
    pub fn spawn(&self, arguments: &[&str]) -> Launcher {
        Launcher::spawn(self.command(arguments), self.path(&format!("{}.log", uuid::Uuid::new_v4())))
    }

    /// Runs `slipway -c nodepool.yaml ARGUMENTS`, and gives its exit code, output and error output.
    pub async fn run(&self, arguments: &[&str]) -> (i32, String, String) {
        let output = self.command(&[&["-c", "nodepool.yaml"], arguments].concat()).output();
        let output = tokio::time::timeout(super::TIMEOUT, output).await.expect("slipway hangs").unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_slipway"));
        command.env("XDG_STATE_HOME", self.path("state")).env_remove("STATE_DIRECTORY");
        command.args(arguments).envs(self.env.clone()).current_dir(self.dir.path());
        command.stdin(Stdio::null()).kill_on_drop(true);
        command
    }
}
