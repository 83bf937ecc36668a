//! Finding what an admin has named.

use std::collections::BTreeSet;

use anyhow::bail;
use slipway_driver::Name;
use slipway_model::config::Config;
use slipway_model::records::{DrainTarget, PoolKey};
use slipway_model::{Entry, Mirror};
use slipway_yaml::suggestion;

#[derive(clap::Args)]
#[group(id = "which", multiple = false)]
pub struct Named {
    /// PROVIDER or PROVIDER/POOL
    target: Option<String>,
    /// A static host's name, as the configuration has it
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
}

impl Named {
    /// A target that the file or ZooKeeper knows, so that a misspelt name pauses nothing in silence. `None` if nothing
    /// is named.
    pub fn find(&self, config: &Config, mirror: &Mirror) -> anyhow::Result<Option<DrainTarget>> {
        let Some(wanted) = self.host.as_ref().or(self.target.as_ref()) else { return Ok(None) };
        let (hosts, others): (Vec<_>, Vec<_>) =
            known(config, mirror).partition(|it| matches!(it, DrainTarget::Host { .. }));
        let (what, candidates) =
            if self.host.is_some() { ("static host", &hosts) } else { ("provider or pool", &others) };
        if let Some(found) = candidates.iter().find(|it| as_typed(it) == *wanted) {
            return Ok(Some(found.clone()));
        }
        if hosts.iter().any(|it| it.is_host(wanted)) {
            bail!("{wanted} is a static host, so name it with --host");
        }
        let names = BTreeSet::from_iter(candidates.iter().map(as_typed));
        let hint = match names.iter().find(|name| name.ends_with(&format!("/{wanted}"))) {
            Some(pool) => format!("; did you mean {pool}?"),
            // A mistyped pool must not lead to all of its provider.
            None => {
                suggestion(wanted, names.iter().filter(|name| name.contains('/') == wanted.contains('/')))
            }
        };
        bail!("there is no {what} {wanted}{hint}")
    }
}

/// The arguments that name the target.
pub fn as_arguments(target: &DrainTarget) -> String {
    format!("{}{}", if matches!(target, DrainTarget::Host { .. }) { "--host " } else { "" }, as_typed(target))
}

fn as_typed(target: &DrainTarget) -> String {
    match target {
        DrainTarget::Pool { provider, pool } => format!("{provider}/{pool}"),
        DrainTarget::Provider { provider } => provider.to_string(),
        DrainTarget::Host { host } => host.to_string(),
    }
}

/// The pools of the file, of running launchers and of those that may be restarting.
pub fn pools(config: &Config, mirror: &Mirror) -> BTreeSet<PoolKey> {
    let registered = mirror.pools().values().filter_map(Entry::record).map(|it| it.key());
    let recent = mirror.heartbeats().values().filter_map(Entry::record).map(|it| it.pool.clone());
    config.pools().map(|(key, _)| key).chain(registered).chain(recent).collect()
}

fn known(config: &Config, mirror: &Mirror) -> impl Iterator<Item = DrainTarget> {
    let with_slots = mirror.index().slots.keys().cloned();
    let hosts: BTreeSet<Name> = config.hosts().chain(with_slots).map(|(_, host)| host.name).collect();
    let with_provider = |PoolKey { provider, pool }| {
        [DrainTarget::Provider { provider: provider.clone() }, DrainTarget::Pool { provider, pool }]
    };
    (pools(config, mirror).into_iter().flat_map(with_provider))
        .chain(hosts.into_iter().map(|host| DrainTarget::Host { host }))
        .chain(mirror.drains().map(|drain| drain.target.clone()))
}
