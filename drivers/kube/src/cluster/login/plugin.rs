//! Running a kubeconfig's credential plugin (`exec`).

use std::process::Stdio;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};
use slipway_http::reply::one_line;
use slipway_http::tls::Pem;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

use super::credential::Credential;
use super::entry::{Entry, text};

const MAX_OUTPUT_BYTES: u64 = 1 << 20;

/// Ends a plugin and all that it has started, unless it has ended by itself.
struct Running<'a> {
    name: &'a str,
    group: Option<Pid>,
    /// Its error output so far.
    complaint: Vec<u8>,
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let Some(group) = self.group else { return };
        let _ = killpg(group, Signal::SIGKILL);
        // The call that ran out of time can say only that the cluster gave no answer.
        let complaint = one_line(&String::from_utf8_lossy(&self.complaint));
        tracing::warn!(
            "Ended the credential plugin {}, which had not finished. Its error output: {complaint:?}",
            self.name
        );
    }
}

/// Dropping the future, as the call's deadline does, ends the plugin.
pub(super) async fn run(exec: &Entry, cluster: &Entry) -> Result<Credential, String> {
    let name = exec.text("command").ok_or("the user's exec has no command")?;
    let program = exec.path("command").filter(|_| name.contains('/')).unwrap_or(name.clone().into());
    let variables = exec.keys["env"].as_array().into_iter().flatten();
    let mut command = Command::new(program);
    command.args(exec.texts("args"));
    command
        .envs(variables.filter_map(|it| Some((text(&it["name"])?, text(&it["value"]).unwrap_or_default()))));
    command.env("KUBERNETES_EXEC_INFO", exec_info(exec, cluster)?.to_string());
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let cannot_run = |error| format!("cannot run the credential plugin {name}: {error}");
    let mut child = command.kill_on_drop(true).spawn().map_err(cannot_run)?;
    let group = child.id().and_then(|id| id.try_into().ok()).map(Pid::from_raw);
    let (mut running, mut output) = (Running { name: &name, group, complaint: Vec::new() }, Vec::new());
    tokio::join!(read(child.stdout.take(), &mut output), read(child.stderr.take(), &mut running.complaint));
    let status = child.wait().await.map_err(cannot_run)?;
    running.group = None;
    if !status.success() {
        let complaint = String::from_utf8_lossy(&running.complaint);
        return Err(one_line(&format!("the credential plugin failed ({status}): {complaint}")));
    }
    credential(&output).ok_or_else(|| "the credential plugin printed no ExecCredential".to_owned())
}

async fn read(pipe: Option<impl AsyncRead + Unpin>, bytes: &mut Vec<u8>) {
    if let Some(pipe) = pipe {
        // What could not be read shows as a missing credential.
        let _ = pipe.take(MAX_OUTPUT_BYTES).read_to_end(bytes).await;
    }
}

fn exec_info(exec: &Entry, cluster: &Entry) -> Result<Value, String> {
    let mut spec = json!({"interactive": false});
    if exec.flag("provideClusterInfo")? {
        let mut extensions = cluster.keys["extensions"].as_array().into_iter().flatten();
        let own = extensions.find(|it| it["name"] == "client.authentication.k8s.io/exec");
        spec["cluster"] = json!({
            "server": cluster.text("server"),
            "tls-server-name": cluster.text("tls-server-name"),
            "insecure-skip-tls-verify": cluster.flag("insecure-skip-tls-verify")?,
            "certificate-authority-data": cluster.pem("certificate-authority")?.map(|it| BASE64_STANDARD.encode(it.bytes)),
            "proxy-url": cluster.text("proxy-url"),
            "config": own.map(|it| &it["extension"]),
        });
    }
    Ok(json!({"apiVersion": exec.text("apiVersion"), "kind": "ExecCredential", "spec": spec}))
}

fn credential(output: &[u8]) -> Option<Credential> {
    let status = Entry { keys: serde_json::from_slice(output).ok()?, ..Entry::default() }.part("status")?;
    let pem = |key| {
        Some(Pem { name: format!("the credential plugin's {key}"), bytes: status.text(key)?.into_bytes() })
    };
    let credential = Credential {
        token: status.text("token").map(Into::into),
        key_pair: pem("clientCertificateData").zip(pem("clientKeyData")),
        expiry: status.text("expirationTimestamp").map(|it| it.parse::<Timestamp>()).transpose().ok()?,
    };
    (credential.token.is_some() || credential.key_pair.is_some()).then_some(credential)
}
