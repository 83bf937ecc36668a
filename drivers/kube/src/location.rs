//! Finding the cluster that a node's record names. The provider may have been pointed at another since.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use slipway_driver::{Calls, ExternalRef, LaunchSpec, Launching, Location, Result, lock};
use tokio::task::spawn_blocking;

use crate::cluster::kubeconfig::{self, is_same_server};
use crate::cluster::{Cluster, Fault};
use crate::config::Provider;
use crate::pods::Pods;

/// The provider's cluster, and those in which it still has nodes to delete.
pub struct Clusters {
    provider: Arc<Provider>,
    calls: Calls,
    current: Arc<Pods>,
    /// The clients for clusters that the provider no longer points at, by context and URL.
    former: Mutex<HashMap<(String, String), Arc<Pods>>>,
    /// A record's location, and the URL at which a node of that location has been found.
    aliases: Mutex<HashSet<(String, String)>>,
}

/// Where to look for one node.
pub struct Place<'a> {
    pub pods: Arc<Pods>,
    clusters: &'a Clusters,
    url: String,
    /// What the record names, if the kubeconfig has no such thing. This may still be that cluster, renamed.
    missing: Option<String>,
}

impl Clusters {
    pub fn new(provider: Arc<Provider>, calls: Calls, current: Arc<Pods>) -> Self {
        Self { provider, calls, current, former: Mutex::default(), aliases: Mutex::default() }
    }

    /// Deletes what an adopted launch has left in a cluster from which the provider has moved. Once the launch ends, the
    /// record no longer leads there.
    pub async fn delete_left_behind(&self, backend: &impl Launching, launch: &LaunchSpec) -> Result<()> {
        if !launch.adopted {
            return Ok(());
        }
        let url = self.current.cluster().url().await.map_err(|fault| fault.during("logging in"))?;
        if self.is_current(&launch.location, &url) {
            return Ok(());
        }
        tracing::info!("Deleting what was begun before the provider was pointed at {url}");
        backend
            .delete(&ExternalRef {
                external_id: backend.initial_info(launch).external_id,
                ..launch.resource()
            })
            .await
    }

    fn is_current(&self, location: &Location, current_url: &str) -> bool {
        (location.cloud.is_none() || location.cloud == self.provider.context) && fits(location, current_url)
    }

    pub async fn locate(&self, location: &Location) -> Result<Place<'_>, Fault> {
        let current = self.current.cluster().url().await;
        let contexts = match current.as_ref().is_ok_and(|url| self.is_current(location, url)) {
            true => None,
            false => spawn_blocking(kubeconfig::contexts)
                .await
                .unwrap_or_else(|panic| Err(panic.to_string()))
                .map_err(Fault::Unreachable)?,
        };
        let (context, is_certain) = choose(location, current.as_deref().ok(), contexts.as_deref());
        let (pods, url) = match context {
            Some((name, url)) => (self.former(name, url), url.clone()),
            None => (self.current.clone(), current?),
        };
        let missing = (!is_certain).then(|| match &location.cluster_url {
            Some(url) => format!("a context for {url}"),
            None => format!("context {}", location.cloud.as_deref().unwrap_or_default()),
        });
        Ok(Place { pods, clusters: self, url, missing })
    }

    /// It has a gate of its own, so that a cluster that has been shut down does not hold up launches.
    fn former(&self, context: &str, url: &str) -> Arc<Pods> {
        let connect = || {
            let cluster = Cluster::new(Some(context.to_owned()), Calls::new(self.calls.limits()));
            Arc::new(Pods::new(Arc::new(cluster), self.provider.clone()))
        };
        lock(&self.former).entry((context.to_owned(), url.to_owned())).or_insert_with(connect).clone()
    }
}

impl Place<'_> {
    pub fn cluster(&self) -> &Cluster {
        self.pods.cluster()
    }

    /// Takes note of whether the node's object is here. Fails if its absence does not show that it is gone.
    pub async fn confirm(&self, is_here: bool) -> Result<(), Fault> {
        // After any failed call the kubeconfig is read again, and may lead elsewhere.
        if !is_here && !is_same_server(&self.cluster().url().await?, &self.url) {
            return Err(Fault::Unreachable("the kubeconfig has changed meanwhile".to_owned()));
        }
        let Some(missing) = &self.missing else { return Ok(()) };
        let (alias, mut aliases) = ((missing.clone(), self.url.clone()), lock(&self.clusters.aliases));
        if is_here || aliases.contains(&alias) {
            aliases.insert(alias);
            return Ok(());
        }
        Err(Fault::Unreachable(format!(
            "it is not at {}, and was made in another cluster: the kubeconfig needs {missing} again",
            self.url
        )))
    }
}

fn fits(location: &Location, url: &str) -> bool {
    location.cluster_url.as_ref().is_none_or(|wanted| is_same_server(wanted, url))
}

/// The context to use, where `None` is the provider's login, and whether it surely leads to the location.
///
/// Without `contexts` there is no other login to choose, as in a pod.
fn choose<'a>(
    location: &Location,
    current_url: Option<&str>,
    contexts: Option<&'a [(String, String)]>,
) -> (Option<&'a (String, String)>, bool) {
    let current_fits = current_url.is_some_and(|url| fits(location, url));
    let Some(contexts) = contexts else { return (None, current_fits) };
    let named = contexts.iter().find(|(name, _)| Some(name) == location.cloud.as_ref());
    match (named, &location.cluster_url) {
        // The record's own context comes first, since another user may not be allowed to see the node.
        (Some((_, url)), _) if fits(location, url) => (named, true),
        (_, None) => (None, location.cloud.is_none()),
        _ if current_fits => (None, true),
        _ => {
            contexts.iter().find(|(_, url)| fits(location, url)).map_or((named, false), |it| (Some(it), true))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_leads_to_its_url_or_else_to_its_context() {
        let url = |host: &str| format!("https://{host}.example");
        let contexts =
            [("new", "b"), ("old", "a"), ("twin", "b")].map(|(name, host)| (name.to_owned(), url(host)));
        for (context, host, has_file, expected) in [
            (Some("old"), Some("a"), true, (Some("old"), true)),
            (Some("old"), None, true, (Some("old"), true)),
            (Some("twin"), Some("b"), true, (Some("twin"), true)),
            (Some("new"), Some("a"), true, (Some("old"), true)),
            (None, Some("a"), true, (Some("old"), true)),
            (Some("gone"), Some("b"), true, (None, true)),
            (Some("gone"), None, true, (None, false)),
            (Some("gone"), Some("c"), true, (None, false)),
            (Some("old"), Some("c"), true, (Some("old"), false)),
            (Some("gone"), None, false, (None, true)),
            (None, Some("c"), false, (None, false)),
        ] {
            let location = Location {
                cloud: context.map(str::to_owned),
                cluster_url: host.map(url),
                ..Location::default()
            };
            let (chosen, is_certain) = choose(&location, Some(&url("b")), has_file.then_some(&contexts[..]));
            assert_eq!((chosen.map(|it| &*it.0), is_certain), expected, "{location:?}");
        }
    }
}
