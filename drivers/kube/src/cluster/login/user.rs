//! Where a kubeconfig's user gets its credential from.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use slipway_http::{LogIn, Logins, lock};

use super::credential::Credential;
use super::entry::Entry;
use super::oidc::Oidc;
use super::plugin;

/// The kubelet replaces a pod's token long before it ends.
const TOKEN_FILE_LIFETIME: Duration = Duration::from_secs(60);

/// The last login of each user, by its file and name. It outlasts faults and reloads, and providers share it. So a
/// refresh token is spent once, and one plugin runs at a time.
static LOGINS: Mutex<Vec<Known>> = Mutex::new(Vec::new());

struct Known {
    name: String,
    user: Entry,
    /// The cluster, if the credential depends on it.
    cluster: Option<Entry>,
    logins: Arc<Logins<Source>>,
}

pub(super) enum Source {
    None,
    Token(String),
    TokenFile(PathBuf),
    Plugin { exec: Entry, cluster: Entry },
    Oidc(Oidc),
}

impl Source {
    /// The logins of this user. They start anew only if its entry has changed.
    pub fn logins(name: &str, user: &Entry, cluster: &Entry) -> Result<Arc<Logins<Self>>, String> {
        let tells_cluster = user.part("exec").map_or(Ok(false), |exec| exec.flag("provideClusterInfo"))?;
        let (own_cluster, mut all) = (tells_cluster.then(|| cluster.clone()), lock(&LOGINS));
        let is_this = |it: &Known| it.name == name && it.user.file == user.file && it.cluster == own_cluster;
        if let Some(known) = all.iter().find(|it| is_this(it) && it.user == *user) {
            return Ok(known.logins.clone());
        }
        let source = Self::read(user, cluster)?;
        let has_other = ["client-certificate", "client-certificate-data", "username"]
            .iter()
            .any(|key| user.text(key).is_some());
        // It may be meant, as behind `kubectl proxy`.
        if matches!(source, Self::None) && !has_other && !name.is_empty() {
            tracing::warn!(
                "The kubeconfig has no user {name}, or no credential for it, so calls are anonymous"
            );
        }
        let logins = Arc::new(Logins::new(source));
        all.retain(|it| !is_this(it));
        all.push(Known {
            name: name.to_owned(),
            user: user.clone(),
            cluster: own_cluster,
            logins: logins.clone(),
        });
        Ok(logins)
    }

    fn read(user: &Entry, cluster: &Entry) -> Result<Self, String> {
        let provider = user.part("auth-provider").unwrap_or_default();
        if provider.text("name").as_deref() == Some("oidc") {
            return Ok(Self::Oidc(Oidc::new(provider.part("config").unwrap_or_default())));
        }
        let plugin = || user.part("exec").map(|exec| Self::Plugin { exec, cluster: cluster.clone() });
        let source =
            user.text("token").map(Self::Token).or_else(|| user.path("tokenFile").map(Self::TokenFile));
        match (source.or_else(plugin), provider.text("name")) {
            (None, Some(name)) => {
                Err(format!("the auth-provider {name} has left kubectl too; use its exec plugin"))
            }
            (source, _) => Ok(source.unwrap_or(Self::None)),
        }
    }
}

impl LogIn for Source {
    type Login = Credential;
    type Error = String;

    async fn log_in(&self) -> Result<(Credential, Duration), String> {
        let credential = match self {
            Self::None => Credential::default(),
            Self::Token(token) => Credential::bearer(token.clone(), None),
            Self::TokenFile(path) => read_token(path.clone()).await?,
            Self::Plugin { exec, cluster } => plugin::run(exec, cluster).await?,
            Self::Oidc(oidc) => oidc.credential().await?,
        };
        let lifetime = credential.lifetime();
        Ok((credential, lifetime))
    }
}

async fn read_token(path: PathBuf) -> Result<Credential, String> {
    let read = move || {
        slipway_yaml::read_text(&path)
            .map_err(|why| format!("cannot read tokenFile {}: {why}", path.display()))
    };
    let text = tokio::task::spawn_blocking(read).await.map_err(|error| error.to_string())??;
    let token = text.trim_start_matches('\u{feff}').trim().to_owned();
    Ok(Credential::bearer(token, Timestamp::now().checked_add(TOKEN_FILE_LIFETIME).ok()))
}
