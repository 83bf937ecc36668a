//! The history as demand for a replay.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashSet;
use slipway_driver::{Amount, LabelName, Pool, Resources};
use slipway_launcher::replay::{Demand, Job, NodeUse};
use slipway_model::config::Config;
use slipway_model::records::PoolKey;
use slipway_model::time::Time;

use super::reader::Reader;

/// A node that is still there counts until `?4`. A launcher's request for a backing node has neither a tenant nor a job.
const SERVED_NODES: &str = "
    SELECT request, requested, served, label, tenant, coalesce(finished, held, deleting, ended, ?4), coalesce(ended, ?4),
           tenant IS NULL AND job IS NULL AND request LIKE '100-%'
    FROM nodes WHERE site = ?1 AND requested >= ?2 AND requested < ?3 AND served NOT NULL ORDER BY requested, request, id";
const UNSERVED: &str = "
    SELECT count(*) FROM requests WHERE site = ?1 AND created >= ?2 AND created < ?3 AND outcome IS NOT 'fulfilled'";
const LAUNCHES: &str = "
    SELECT label, ready - created, cores, ram, provider, pool FROM nodes
    WHERE site = ?1 AND created >= ?2 AND created < ?3 AND ready >= created ORDER BY created, id";

/// The requests of a period.
#[derive(Default)]
pub struct Recorded {
    /// The requests that were served, each with its real wait in seconds.
    pub jobs: Vec<(Job, f64)>,
    /// How many requests were not served. Nothing tells how long their jobs would have run.
    pub unserved: usize,
}

impl Reader {
    /// Leaves out the requests for the backing nodes of `config`, which a replay makes itself.
    pub fn recorded(&self, config: &Config, since: Time, until: Time, now: Time) -> anyhow::Result<Recorded> {
        let backing = config.pools().flat_map(|(_, pool)| pool.backing.iter().flat_map(BTreeMap::values));
        let backing = HashSet::from_iter(backing.map(|it| &it.label));
        let (since, until) = (since.seconds(), until.seconds());
        let unserved: u32 =
            self.connection.query_row(UNSERVED, (self.site, since, until), |row| row.get(0))?;
        let mut statement = self.connection.prepare(SERVED_NODES)?;
        let (mut jobs, mut last) = (Vec::<(Job, f64)>::new(), None);
        for row in statement.query_map((self.site, since, until, now.seconds()), |row| {
            <(String, f64, f64, String, Option<String>, f64, f64, bool)>::try_from(row)
        })? {
            let (request, requested, served, label, tenant, finished, ended, is_launchers) = row?;
            let label = LabelName::from(label);
            if is_launchers && backing.contains(&label) {
                continue;
            }
            let node = NodeUse { label, runs: length(finished - served), lingers: length(ended - finished) };
            let priority = request.get(..3).and_then(|it| it.parse().ok()).unwrap_or(Job::NORMAL_PRIORITY);
            let key = Some((request, requested));
            match jobs.last_mut().filter(|_| key == last) {
                Some((job, _)) => job.nodes.push(node),
                None => {
                    let (arrival, tenant) = (Time::from_seconds(requested), tenant.map(Into::into));
                    jobs.push((
                        Job { arrival, priority, tenant, nodes: vec![node] },
                        (served - requested).max(0.0),
                    ));
                }
            }
            last = key;
        }
        Ok(Recorded { jobs, unserved: unserved as usize })
    }

    /// The boot times and sizes of a period's launches, with no jobs. The slots in the pools of `config` are no launches.
    pub fn launches(&self, config: &Config, since: Time, until: Time) -> anyhow::Result<Demand> {
        let (mut statement, mut demand) = (self.connection.prepare(LAUNCHES)?, Demand::default());
        for row in statement.query_map((self.site, since.seconds(), until.seconds()), |row| {
            <(String, f64, Option<f64>, Option<f64>, String, String)>::try_from(row)
        })? {
            let (label, boot, cores, ram, provider, pool) = row?;
            if config
                .pool(&PoolKey { provider: provider.into(), pool: pool.into() })
                .is_some_and(Pool::has_slots)
            {
                continue;
            }
            let (label, amount) =
                (LabelName::from(label), |it: Option<f64>| Amount::from_f64(it.unwrap_or_default()));
            demand.sizes.insert(label.clone(), Resources::instance(amount(cores), amount(ram)));
            demand.boots.entry(label).or_default().push(length(boot));
        }
        Ok(demand)
    }
}

/// Times come from the clocks of several hosts, so a difference can be negative.
fn length(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}
