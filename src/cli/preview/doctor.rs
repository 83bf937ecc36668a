//! `slipway doctor`.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use futures::future::join_all;
use serde_json::json;
use slipway_driver::{
    Backend, Backing, Diagnosis, LabelName, Level, Name, Pool, PoolName, ProviderName, ProviderStatus,
    Resources, limit_key,
};
use slipway_launcher::{Setup, bounded};
use slipway_model::Mirror;
use slipway_model::config::{Config, Provider};
use slipway_model::text::line;
use slipway_model::time::Time;
use slipway_planner::audit::Audit;
use slipway_planner::explain::{Fleet, Overview};
use slipway_yaml::{Finding, Severity, suggestion};
use slipway_zookeeper::{AccessMode, MissingChroot, Store};

use super::{certificates, sample};
use crate::cli::drain::as_arguments;
use crate::cli::{Format, leaks, open, print};
use crate::config::Loader;
use crate::history::{self, Places};

/// A heading, and the checks below it.
type Area = (String, Vec<Diagnosis>);

pub(super) async fn run(format: Format, loader: &Loader) -> anyhow::Result<ExitCode> {
    let texts = loader.files.read()?;
    let (config, findings) = texts.parse(loader.drivers, &loader.environment);
    let mut areas = vec![("configuration".to_owned(), configuration(&texts.main.name, &findings))];
    if let Some(config) = &config.or_else(|| Some(loader.sound_part(&texts)?.0)) {
        let (mut found, tree) =
            tokio::join!(certificates::check(&config.zookeeper), open(loader, AccessMode::ReadOnly));
        found.extend(session(config, &tree));
        areas.push(("ZooKeeper".to_owned(), found));
        if config.history.enabled {
            areas.push((
                "history".to_owned(),
                vec![history::diagnose(&Places::from_environment(), &config.history)],
            ));
        }
        areas.extend(join_all(config.providers.keys().map(|name| provider(name, config, &tree))).await);
        if let Ok(store) = tree {
            store.close().await;
        }
    }
    let count = |level| areas.iter().flat_map(|(_, found)| found).filter(|it| it.level == level).count();
    let (faults, warnings) = (count(Level::Fault), count(Level::Warning));
    if format.json {
        let areas =
            Vec::from_iter(areas.iter().map(|(name, checks)| json!({"name": name, "checks": checks})));
        print(json!({"faults": faults, "warnings": warnings, "areas": areas}))?;
    } else {
        print(format!("{}\nFaults: {faults}. Warnings: {warnings}.", text(&areas)))?;
    }
    Ok(if faults == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn text(areas: &[Area]) -> String {
    let mut lines = Vec::new();
    for (name, found) in areas {
        lines.push(name.clone());
        for Diagnosis { level, subject, message, fix } in found {
            let level = match level {
                Level::Ok => "ok",
                Level::Warning => "warning",
                Level::Fault => "FAULT",
            };
            lines.push(format!("  {level:8} {subject}: {message}"));
            lines.extend(fix.iter().map(|fix| format!("  {:8} Fix: {fix}", "")));
        }
    }
    lines.iter().map(|text| line(text) + "\n").collect()
}

fn configuration(file: &str, findings: &[Finding]) -> Vec<Diagnosis> {
    let mut found = Vec::new();
    for Finding { severity, file, line, path, message, .. } in findings {
        let subject = format!("{file}:{line} {path}");
        let (subject, fix) =
            (subject.trim_end(), "edit that line; `slipway config-validate` checks the file");
        match severity {
            Severity::Error => found.push(Diagnosis::fault(subject, message, fix)),
            Severity::Warning => found.push(Diagnosis::warning(subject, message, fix)),
            Severity::Note => {}
        }
    }
    if found.is_empty() {
        found.push(Diagnosis::ok(file, "it is valid"));
    }
    found
}

fn session(config: &Config, tree: &anyhow::Result<Store>) -> Vec<Diagnosis> {
    let store = match tree.as_ref().map_err(|error| (error, error.downcast_ref())) {
        Ok(store) => store,
        Err((_, Some(MissingChroot(chroot)))) => {
            let message = format!("the ensemble gives one, but has no chroot {chroot} yet");
            return vec![Diagnosis::warning("session", message, "check that Zuul uses the same chroot")];
        }
        Err((error, None)) => {
            let fix = "check zookeeper-servers and zookeeper-tls, which the secure file overrides";
            return vec![Diagnosis::fault("session", format!("{error:#}"), fix)];
        }
    };
    let mut found = vec![Diagnosis::ok("session", "the ensemble gives one, and its records can be read")];
    for (name, provider) in &config.providers {
        let labels = provider.pools.values().flat_map(|pool| pool.labels.values());
        let images = BTreeSet::from_iter(labels.filter_map(|label| label.image.as_ref()));
        for image in images.into_iter().filter(|it| store.mirror().uploads.newest(it, name).is_none()) {
            let message = format!("the builder has no ready upload of it to provider {name}");
            found.push(Diagnosis::fault(format!("diskimage {image}"), message, "see nodepool-builder's log"));
        }
    }
    found.extend(pauses(store.mirror()));
    found.extend(stranded(config, store.mirror()));
    found.extend(failing_deletions(store.mirror()));
    found
}

/// The drains and the open circuit breakers, which hold launches back however sound the rest is.
fn pauses(mirror: &Mirror) -> Vec<Diagnosis> {
    let Overview { drains, breakers, .. } = Fleet::new(mirror, Time::now(), true).overview();
    let drains = drains.iter().map(|drain| {
        Diagnosis::warning(
            "drain",
            drain,
            format!("`slipway resume {}` ends it", as_arguments(&drain.target)),
        )
    });
    let breakers = breakers.iter().map(|it| {
        let message = format!(
            "it holds up {} in {}: {}",
            it.labels.join(", "),
            it.pool,
            it.reason.as_deref().unwrap_or_default()
        );
        Diagnosis::warning("circuit breaker", message, "mend the backend; the breaker then closes by itself")
    });
    drains.chain(breakers).collect()
}

fn stranded(config: &Config, mirror: &Mirror) -> Option<Diagnosis> {
    let nodes = mirror.nodes().iter().filter_map(|(id, entry)| Some((id, &entry.record()?.provider)));
    let mut stranded = nodes.filter(|(_, provider)| !leaks::is_run_now(config, mirror, provider));
    let (first, provider) = stranded.next()?;
    let message = format!(
        "{} of providers that no launcher has, such as node {first} of {provider}",
        1 + stranded.count()
    );
    Some(Diagnosis::warning(
        "nodes",
        message,
        format!("unless their launcher is restarting, {}", leaks::STRANDED_ADVICE),
    ))
}

fn failing_deletions(mirror: &Mirror) -> Option<Diagnosis> {
    let mut failing =
        mirror.nodes().iter().filter(|(_, it)| it.record().is_some_and(leaks::is_failing_to_go));
    let (first, _) = failing.next()?;
    let message = format!("{} whose deletion keeps failing, such as node {first}", 1 + failing.count());
    Some(Diagnosis::warning("nodes", message, "the launcher's log says why; they may still cost money"))
}

/// Whether the resources that carry the provider's name are those that the tree knows.
async fn ownership(
    name: &ProviderName,
    backend: &dyn Backend,
    tree: &anyhow::Result<Store>,
) -> anyhow::Result<Option<Diagnosis>> {
    const SUBJECT: &str = "resources";
    let store = match tree.as_ref().map_err(anyhow::Error::downcast_ref) {
        Ok(store) => store,
        Err(None) => return Ok(None),
        Err(Some(MissingChroot(chroot))) => {
            let count = bounded(backend.list()).await?.objects.len();
            let message = format!("the provider's name is on {count}, but ZooKeeper has no chroot {chroot}");
            let fix = "check the chroot's spelling. If this is a new site, start its launcher, which leaves them alone";
            return Ok((count > 0).then(|| Diagnosis::fault(SUBJECT, message, fix)));
        }
    };
    let (Audit { unclaimed, stuck, .. }, failures) = leaks::audit(store.session(), name, backend).await?;
    if let Some(error) = failures.into_iter().next() {
        return Err(error.into());
    }
    let stuck = stuck.first().map(|first| {
        let message =
            format!("{} stuck in deletion: {}", stuck.len(), first.stuck.as_deref().unwrap_or_default());
        Diagnosis::warning(SUBJECT, message, "remove what holds them up; `slipway leaks` lists them")
    });
    let unclaimed = unclaimed.first().map(|first| {
        let (count, first) = (unclaimed.len(), &first.external_id);
        let message =
            format!("{count} unclaimed, such as {first}: they have the provider's name, and no record here");
        let fix =
            "check the chroot. Unless another site uses them, delete them with `slipway leaks --delete`";
        Diagnosis::warning(SUBJECT, message, fix)
    });
    Ok(unclaimed.or(stuck))
}

async fn provider(name: &ProviderName, setup: &Setup, tree: &anyhow::Result<Store>) -> Area {
    let (provider, backend) = (&setup.providers[name], setup.backends[name].backend());
    if let (Ok(store), Some(hosts)) = (tree, backend.fixed_hosts()) {
        hosts.set_known_keys(store.mirror().known_keys());
    }
    let (status, launches) = (bounded(backend.probe()).await, sample::launches(provider));
    let checked = bounded(async { Ok(backend.diagnose(&status, &launches).await) }).await;
    let mut found = checked.unwrap_or_else(|error| {
        vec![Diagnosis::fault("checks", error, "check the backend, and run this again")]
    });
    if let Some(sampler) = setup.backends[name].sampler().filter(|_| status.is_ok()) {
        found.extend(bounded(async { Ok(sampler.diagnose().await) }).await.unwrap_or_default());
    }
    if status.is_ok() {
        found.extend(ownership(name, &*backend, tree).await.unwrap_or_else(|error| {
            Some(Diagnosis::warning(
                "resources",
                format!("{error:#}"),
                "let the launcher list them, or leaks stay",
            ))
        }));
    }
    found.extend(backing_labels(provider, setup, tree.as_ref().ok().map(Store::mirror)));
    let status = status.unwrap_or_default();
    found.extend(provider.pools.iter().flat_map(|(name, pool)| limits(name, pool, &status)));
    found.extend(unused_limits(provider, &status));
    (format!("provider {name} ({})", provider.driver), found)
}

/// Whether some pool, of this file or of a running launcher, offers each label's backing nodes.
fn backing_labels(provider: &Provider, config: &Config, mirror: Option<&Mirror>) -> Vec<Diagnosis> {
    let labels = BTreeMap::from_iter(provider.pools.values().flat_map(|pool| pool.backing.iter().flatten()));
    let diagnose = |(label, Backing { label: wanted, .. }): (&LabelName, &Backing)| {
        let subject = format!("label {label}");
        if config.pools().any(|(_, pool)| pool.labels.contains_key(wanted))
            || mirror.is_some_and(|it| it.offers(wanted))
        {
            return Diagnosis::ok(subject, format!("a pool offers its backing-label {wanted}"));
        }
        let message =
            format!("no pool of this file or of a running launcher offers its backing-label {wanted}");
        Diagnosis::fault(subject, message, "correct the name, or start the launcher that has that label")
    };
    labels.into_iter().map(diagnose).collect()
}

/// The limits on a cloud's quotas that no label takes. Only the backend knows their names, so the validator cannot tell.
fn unused_limits(provider: &Provider, status: &ProviderStatus) -> Vec<Diagnosis> {
    let costs =
        Option::<Vec<_>>::from_iter(status.labels.values().map(|it| it.as_ref().ok())).unwrap_or_default();
    let used = BTreeSet::from_iter(costs.iter().flat_map(|cost| cost.iter()).map(|(name, _)| name));
    let limited =
        BTreeSet::from_iter(provider.pools.values().flat_map(|it| it.limits.iter()).map(|(name, _)| name));
    let has_own_key = |name: &str| limit_key(name) != name;
    let unused = limited.difference(&used).filter(|name| !used.is_empty() && !has_own_key(name));
    let diagnose = |name: &&Name| {
        let message = format!("no label uses {name}, so it limits nothing{}", suggestion(name, &used));
        Diagnosis::warning("max-resources", message, "correct the name, or remove it")
    };
    unused.map(diagnose).collect()
}

/// A pool's limits must lie between the cost of each label and the backend's quota.
fn limits(name: &PoolName, pool: &Pool, status: &ProviderStatus) -> Vec<Diagnosis> {
    let subject = format!("pool {name}");
    if pool.is_switched_off() {
        return vec![Diagnosis::warning(subject, "it is switched off", "raise max-servers to use it")];
    }
    let (none, mut found) = (Resources::default(), Vec::new());
    let quota = if pool.ignores_backend_limits { &none } else { &status.limits };
    for (label_name, label) in &pool.labels {
        let probed = status.labels.get(&(name.clone(), label_name.clone())).and_then(|it| it.as_ref().ok());
        let cost = probed.unwrap_or(&label.cost);
        for (whose, limits) in [
            ("the pool's limit", &pool.limits),
            ("the cloud's quota", if label.unmetered { &none } else { quota }),
        ] {
            if let Some(short) = limits.shortfall(&none, cost) {
                let message = format!(
                    "one node of {label_name} needs {} {}, and {whose} leaves {}",
                    short.resource, short.needed, short.limit
                );
                found.push(Diagnosis::fault(
                    &subject,
                    message,
                    format!("raise {whose}, or make the label smaller"),
                ));
            }
        }
    }
    // Where a label is outside the quota, the pool may well hold more than it.
    for (resource, limit) in pool.limits.iter().filter(|_| pool.labels.values().all(|label| !label.unmetered))
    {
        if let Some(left) = quota.get(resource).filter(|left| *left < limit) {
            let key = limit_key(resource);
            let message = format!("{key} is {limit}, and the cloud's quota leaves this provider {left}");
            found.push(Diagnosis::fault(
                &subject,
                message,
                format!("lower {key} to {left}, or have the quota raised"),
            ));
        }
    }
    found
}
