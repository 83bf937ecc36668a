//! Reading the kubeconfig. These functions block.

use std::path::PathBuf;

use http::Uri;
use kube::Config;
use kube::config::{Kubeconfig, KubeconfigError, NamedContext};

pub(super) fn files() -> Vec<PathBuf> {
    match std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => std::env::split_paths(&list).collect(),
        None => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    }
}

/// The pod's own account is used only if no file exists: a broken one must not change who we are.
pub(super) fn credentials(files: &[PathBuf], context: Option<&str>) -> Result<Config, String> {
    let names = files.iter().map(|file| file.display().to_string()).collect::<Vec<_>>().join(":");
    let Some(mut merged) = merge(files)? else {
        return Config::incluster()
            .map_err(|error| format!("no kubeconfig at {names}, and no in-cluster credentials ({error})"));
    };
    merged.current_context = context.map(str::to_owned).or(merged.current_context);
    Config::try_from(merged).map_err(|error| format!("{names}: {}", explain(&error)))
}

/// Each context's name and its server's URL. `None` if there is no kubeconfig.
pub(crate) fn contexts() -> Result<Option<Vec<(String, String)>>, String> {
    let Some(Kubeconfig { contexts, clusters, .. }) = merge(&files())? else { return Ok(None) };
    let with_server = |NamedContext { name, context, .. }| {
        let wanted = context?.cluster;
        Some((name, clusters.iter().find(|it| it.name == wanted)?.cluster.as_ref()?.server.clone()?))
    };
    Ok(Some(contexts.into_iter().filter_map(with_server).collect()))
}

/// Whether two URLs name one server. In a pod, Nodepool spells out port 443 and kube does not.
pub(crate) fn is_same_server(one: &str, other: &str) -> bool {
    let parts = |url: &str| {
        let url = url.parse::<Uri>().ok()?;
        let port = url.port_u16().unwrap_or(if url.scheme_str() == Some("http") { 80 } else { 443 });
        Some((url.host()?.to_ascii_lowercase(), port, url.path().trim_end_matches('/').to_owned()))
    };
    one == other || parts(one).is_some_and(|one| Some(one) == parts(other))
}

/// Merges the kubeconfigs. `None` if none of the files exists.
fn merge(files: &[PathBuf]) -> Result<Option<Kubeconfig>, String> {
    let mut merged = None::<Kubeconfig>;
    for file in files.iter().filter(|file| file.try_exists().unwrap_or(true)) {
        let read = Kubeconfig::read_from(file).and_then(|next| merged.unwrap_or_default().merge(next));
        merged = Some(read.map_err(|error| format!("{}: {}", file.display(), explain(&error)))?);
    }
    Ok(merged)
}

fn explain(error: &KubeconfigError) -> String {
    match error {
        // The snippet would quote the lines around the fault, tokens included.
        KubeconfigError::Parse(error) => error.without_snippet().to_string(),
        KubeconfigError::LoadContext(name) => format!("there is no context named {name:?}"),
        KubeconfigError::CurrentContextNotSet => "no current-context, and the provider has no context".into(),
        other => other.to_string(),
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
        credentials(&files, context).map(|config| config.cluster_url.host().unwrap().to_owned())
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
    }
}
