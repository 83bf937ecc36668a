//! Reading the kubeconfig. These functions block.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use http::Uri;
use serde_json::{Value, json};

use super::entry::{Entry, text};

const IN_CLUSTER: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// The words on a line that may hold a secret.
const SECRETS: [&str; 4] = ["token", "password", "secret", "key-data"];

/// The entries of one context. All others may be as broken as they like.
pub(super) struct Context {
    pub cluster: Entry,
    pub user: Entry,
    pub user_name: String,
}

/// All files together. Of entries with one name, the first counts.
#[derive(Default)]
struct Merged {
    current_context: Option<String>,
    contexts: BTreeMap<String, Entry>,
    clusters: BTreeMap<String, Entry>,
    users: BTreeMap<String, Entry>,
}

pub(super) fn files() -> Vec<PathBuf> {
    match std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => std::env::split_paths(&list).collect(),
        None => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    }
}

/// The pod's own account is used only if no file exists: a broken one must not change who we are.
pub(super) fn context(files: &[PathBuf], name: Option<&str>) -> Result<Context, String> {
    let names = files.iter().map(|file| file.display().to_string()).collect::<Vec<_>>().join(":");
    match merge(files)? {
        Some(merged) => merged.context(name).map_err(|why| format!("{names}: {why}")),
        None => in_cluster().ok_or_else(|| {
            format!(
                "no kubeconfig at {names}, and no in-cluster credentials (KUBERNETES_SERVICE_HOST is not set)"
            )
        }),
    }
}

fn in_cluster() -> Option<Context> {
    let [host, port] =
        ["KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"].map(|name| std::env::var(name).ok());
    let host = host.map(|host| if host.contains(':') { format!("[{host}]") } else { host })?;
    let port = port.filter(|port| port != "443").map(|port| format!(":{port}")).unwrap_or_default();
    let entry = |keys| Entry { keys, file: Path::new(IN_CLUSTER).join("token") };
    Some(Context {
        cluster: entry(json!({"server": format!("https://{host}{port}"), "certificate-authority": "ca.crt"})),
        user: entry(json!({"tokenFile": "token"})),
        user_name: String::new(),
    })
}

/// Each context's name and its server's URL. `None` if there is no kubeconfig.
pub(crate) fn contexts() -> Result<Option<Vec<(String, String)>>, String> {
    let Some(Merged { contexts, clusters, .. }) = merge(&files())? else { return Ok(None) };
    let with_server =
        |(name, context): (String, Entry)| Some((name, server(clusters.get(&context.text("cluster")?)?)?));
    Ok(Some(contexts.into_iter().filter_map(with_server).collect()))
}

/// The cluster's URL, without a slash at its end. As for kubectl, the scheme may be left out.
pub(super) fn server(cluster: &Entry) -> Option<String> {
    let text = cluster.text("server")?;
    Some(format!("{}{}", if text.contains("://") { "" } else { "https://" }, text.trim_end_matches('/')))
}

/// Whether two URLs name one server. In a pod, Nodepool spells out port 443 and we do not.
pub(crate) fn is_same_server(one: &str, other: &str) -> bool {
    let parts = |url: &str| {
        let url = url.parse::<Uri>().ok()?;
        let port = url.port_u16().unwrap_or(if url.scheme_str() == Some("http") { 80 } else { 443 });
        Some((url.host()?.to_ascii_lowercase(), port, url.path().trim_end_matches('/').to_owned()))
    };
    one == other || parts(one).is_some_and(|one| Some(one) == parts(other))
}

/// Merges the kubeconfigs. `None` if none of the files exists.
fn merge(files: &[PathBuf]) -> Result<Option<Merged>, String> {
    let mut merged = None::<Merged>;
    for file in files.iter().filter(|file| file.try_exists().unwrap_or(true)) {
        let merged = merged.get_or_insert_default();
        for document in read(file).map_err(|why| format!("{}: {why}", file.display()))? {
            merged.add(&Entry { keys: document, file: file.clone() });
        }
    }
    Ok(merged)
}

fn read(file: &Path) -> Result<Vec<Value>, String> {
    let text = slipway_yaml::read_text(file)?;
    let documents = slipway_yaml::documents(&text).map_err(|(line, message)| {
        // The parser may quote what it stumbled over.
        let is_secret = |line: &str| SECRETS.iter().any(|word| line.contains(word));
        match text.lines().nth(line.saturating_sub(1)).is_some_and(is_secret) {
            true => {
                format!("line {line} is no valid YAML; check its indentation, and put the secret in quotes")
            }
            false => format!("line {line}: {message}"),
        }
    })?;
    let mapping = |(line, it): (usize, Value)| {
        if it.is_object() { Ok(it) } else { Err(format!("line {line}: expected a mapping")) }
    };
    documents.into_iter().map(mapping).collect()
}

impl Merged {
    fn add(&mut self, document: &Entry) {
        self.current_context = self.current_context.take().or(document.text("current-context"));
        for (kind, known) in
            [("context", &mut self.contexts), ("cluster", &mut self.clusters), ("user", &mut self.users)]
        {
            for item in document.keys[format!("{kind}s")].as_array().into_iter().flatten() {
                let Some(name) = text(&item["name"]) else { continue };
                known
                    .entry(name)
                    .or_insert_with(|| Entry { keys: item[kind].clone(), file: document.file.clone() });
            }
        }
    }

    fn context(mut self, name: Option<&str>) -> Result<Context, String> {
        let name = name
            .or(self.current_context.as_deref())
            .ok_or("no current-context, and the provider has no context")?;
        let context = self.contexts.get(name).ok_or_else(|| format!("there is no context named {name:?}"))?;
        let [cluster_name, user_name] = ["cluster", "user"].map(|key| context.text(key).unwrap_or_default());
        let lacks =
            |kind, wanted: &str| format!("context {name:?} names the {kind} {wanted:?}, which is not there");
        let cluster = self.clusters.remove(&cluster_name).ok_or_else(|| lacks("cluster", &cluster_name))?;
        // kubectl and Nodepool go on without a login, which a proxy may add.
        let user = self.users.remove(&user_name).unwrap_or_default();
        Ok(Context { cluster, user, user_name })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kubeconfig(name: &str) -> String {
        format!(
            "current-context: {name}\n\
             contexts: [{{name: {name}, context: {{cluster: {name}}}}}]\n\
             clusters: [{{name: {name}, cluster: {{server: 'https://{name}.example'}}}}]\n"
        )
    }

    fn server(texts: &[&str], context: Option<&str>) -> Result<String, String> {
        let dir = tempfile::tempdir().unwrap();
        let mut files = vec![dir.path().join("absent")];
        for (index, text) in texts.iter().enumerate() {
            files.push(dir.path().join(format!("file{index}")));
            std::fs::write(&files[index + 1], text).unwrap();
        }
        super::context(&files, context).map(|it| super::server(&it.cluster).unwrap().replace("https://", ""))
    }

    #[test]
    fn the_files_that_exist_are_merged_and_the_first_wins() {
        let files = [&*kubeconfig("east"), &*kubeconfig("west")];
        assert_eq!(server(&files, None).unwrap(), "east.example");
        assert_eq!(server(&files, Some("west")).unwrap(), "west.example");
        assert!(server(&files, Some("north")).unwrap_err().ends_with(r#"there is no context named "north""#));
    }

    #[test]
    fn a_server_is_the_same_however_its_port_is_written() {
        assert!(is_same_server("https://10.96.0.1:443", "https://10.96.0.1/"));
        assert!(is_same_server("https://Front.example/k8s/a/", "https://front.example/k8s/a"));
        for other in ["https://a.example:6443", "https://b.example", "https://a.example/k8s/b", "", "::"] {
            assert!(!is_same_server("https://a.example", other), "{other}");
        }
    }

    #[test]
    fn a_broken_file_is_named_and_not_quoted() {
        let error =
            server(&["users:\n- name: a\n  user:\n    token: hunter2\n   oops: [\n"], None).unwrap_err();
        assert!(error.contains("file0: ") && error.contains("line 5"), "{error}");
        assert!(!error.contains("hunter2"), "{error}");
        let error = server(&["users: [{name: a, user: {token: *hunter2}}]"], None).unwrap_err();
        assert!(error.contains("line 1 is no valid YAML") && !error.contains("hunter2"), "{error}");
    }

    #[test]
    fn a_file_past_the_limit_is_refused() {
        let error = server(&[&"#".repeat(slipway_yaml::MAX_BYTES + 1)], None).unwrap_err();
        assert!(error.ends_with("file0: it is larger than 8 MiB"), "{error}");
    }
}
