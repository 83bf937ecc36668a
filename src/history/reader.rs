//! Reading one tree's part of the history. It needs no launcher and no ZooKeeper.

use std::cmp::Ordering;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use rusqlite::{Connection, ToSql, params_from_iter};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use slipway_model::config::Config;
use slipway_model::time::Time;
use slipway_planner::explain::{Page, Search, Term};

use super::file::{self, Places};
use super::recorder::RENEW_EVERY;
use super::rows::{NodeRow, RequestRow};

/// A shorter gap, such as that of a reload, loses nothing that a report would show.
const LEAST_GAP_SECONDS: f64 = 1.0;

pub struct Reader {
    pub(super) connection: Connection,
    pub(super) site: i64,
}

/// A span in which no launcher was recording, or whose records have been dropped.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Gap {
    pub from: Time,
    pub to: Time,
}

/// Which rows to find.
#[derive(Clone, Copy)]
pub enum Filter<'a> {
    Id(&'a str),
    /// For requests.
    Search(&'a Search),
    /// What was typed on the status page. Names of jobs and projects match only with `details`.
    Term {
        term: &'a Term,
        details: bool,
    },
}

impl Reader {
    /// Opens the first of the possible files that knows the configuration's tree.
    pub fn open(places: &Places, config: &Config) -> anyhow::Result<Self> {
        let paths = places.for_reader(&config.history);
        let mut troubles = Vec::new();
        for path in &paths {
            match Self::open_at(path, config)
                .map_err(|error| (error.downcast_ref().map(std::io::Error::kind), error))
            {
                Ok(reader) => return Ok(reader),
                Err((Some(ErrorKind::NotFound), _)) => {}
                Err((Some(ErrorKind::PermissionDenied), error)) => {
                    troubles.push(format!("{}: {error}; run this as the launcher's user", path.display()));
                }
                Err((_, error)) => troubles.push(format!("{}: {error:#}", path.display())),
            }
        }
        let paths = Vec::from_iter(paths.iter().map(|path| path.to_string_lossy())).join(" or ");
        match (troubles.is_empty(), config.history.enabled) {
            (false, _) => bail!("cannot read the history: {}", troubles.join("; ")),
            (true, true) => {
                bail!("there is no history at {paths}. Run this on a launcher's host, as its user")
            }
            (true, false) => bail!("there is no history, as history.enabled is false"),
        }
    }

    pub fn open_at(path: &Path, Config { zookeeper, .. }: &Config) -> anyhow::Result<Self> {
        let connection = file::open_for_reading(path)?;
        ensure!(
            !zookeeper.servers.is_empty(),
            "the configuration has no zookeeper-servers, which tell whose history to read"
        );
        let site = file::site(&connection, zookeeper, None)?.with_context(|| {
            format!(
                "it has nothing of the chroot {} on the servers {}",
                zookeeper.root(),
                file::servers(zookeeper)
            )
        })?;
        Ok(Self { connection, site })
    }

    /// The gaps between two times, in order.
    pub fn gaps(&self, since: Time, now: Time) -> anyhow::Result<Vec<Gap>> {
        let query = "SELECT began, iif(NOT is_over AND ended > ?2, ?3, ended) FROM recordings WHERE site = ?1 ORDER BY began";
        let mut statement = self.connection.prepare(query)?;
        let lasts_if_after = now.before(2 * RENEW_EVERY);
        let spans = statement.query_map((self.site, lasts_if_after.seconds(), now.seconds()), |row| {
            <(f64, f64)>::try_from(row)
        })?;
        let (mut gaps, mut covered) = (Vec::new(), since.seconds());
        for span in spans.chain([Ok((now.seconds(), now.seconds()))]) {
            let (began, ended) = span?;
            let began = began.min(now.seconds());
            if began - covered >= LEAST_GAP_SECONDS {
                gaps.push(Gap { from: Time::from_seconds(covered), to: Time::from_seconds(began) });
            }
            covered = covered.max(ended);
        }
        Ok(gaps)
    }

    /// A part of the requests that have ended since a time, the newest first. An event's failures come before all.
    pub fn requests(
        &self,
        filter: Filter,
        since: Time,
        part: Range<usize>,
    ) -> anyhow::Result<Page<RequestRow>> {
        let (condition, values) = match filter {
            Filter::Id(id) => ("id = ?1".to_owned(), vec![id.to_owned()]),
            Filter::Search(Search { event, job, tenant, .. }) => {
                let given = [(event, EVENT_STARTS), (job, "job = ?1"), (tenant, "tenant = ?1")];
                let given = Vec::from_iter(
                    given.into_iter().filter_map(|(value, test)| Some((value.clone()?, test))),
                );
                let tests = given
                    .iter()
                    .enumerate()
                    .map(|(index, (_, test))| test.replace("?1", &format!("?{}", index + 1)));
                (
                    Vec::from_iter(tests.chain(["1".into()])).join(" AND "),
                    given.into_iter().map(|(value, _)| value).collect(),
                )
            }
            Filter::Term { term, details } => {
                let mut tests =
                    vec![IS_LISTED_ID.to_owned(), "event IN (SELECT value FROM json_each(?2))".to_owned()];
                tests.extend(term.text.is_some().then(|| EVENT_STARTS.to_owned()));
                term_condition(term, tests, &["labels", "tenant", "job"][..if details { 3 } else { 2 }])
            }
        };
        let by_event = match filter {
            Filter::Search(search) => search.event.is_some(),
            Filter::Term { term, .. } => {
                term.id().bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
            }
            Filter::Id(_) => false,
        };
        let comes_first = if by_event { "outcome IS 'failed'" } else { "0" };
        self.page(
            "requests",
            (&format!("({condition}) AND ended NOT NULL"), values),
            comes_first,
            since,
            part,
        )
    }

    /// A part of the nodes that had not ended by `since`, the newest first.
    pub fn nodes(&self, filter: Filter, since: Time, part: Range<usize>) -> anyhow::Result<Page<NodeRow>> {
        let (condition, values) = match filter {
            Filter::Id(id) => ("id = ?1".to_owned(), vec![id.to_owned()]),
            Filter::Search(_) => return Ok(Page { total: 0, rows: Vec::new() }),
            Filter::Term { term, details } => {
                let names = &["label", "tenant", "mishap", "job", "project"][..if details { 5 } else { 3 }];
                term_condition(term, vec![IS_LISTED_ID.to_owned()], names)
            }
        };
        self.page("nodes", (&condition, values), "0", since, part)
    }

    /// The nodes that were last allocated to the request.
    pub(super) fn nodes_of(&self, request: &RequestRow) -> anyhow::Result<Vec<NodeRow>> {
        let query = "SELECT * FROM nodes WHERE request = ? AND requested = ? AND site = ? ORDER BY id";
        self.rows(query, &[&request.id.as_str(), &request.created.seconds(), &self.site])
    }

    pub(super) fn request_of(&self, node: &NodeRow) -> anyhow::Result<Option<RequestRow>> {
        let query = "SELECT * FROM requests WHERE id = ? AND created = ? AND site = ?";
        Ok(self
            .rows(query, &[&node.request.as_deref(), &node.requested.map(Time::seconds), &self.site])?
            .pop())
    }

    /// The rows for which `comes_first` holds come first, and otherwise the newest. It reads the table once.
    fn page<T: DeserializeOwned>(
        &self,
        table: &str,
        (condition, values): (&str, Vec<String>),
        comes_first: &str,
        since: Time,
        part: Range<usize>,
    ) -> anyhow::Result<Page<T>> {
        let (site, since) = (self.site, since.seconds());
        let mut matches = self.connection.prepare(&format!(
            "SELECT {comes_first}, created, rowid FROM {table}
             WHERE ({condition}) AND site = {site} AND coalesce(ended, {since}) >= {since}"
        ))?;
        let values = params_from_iter(values.iter().take(matches.parameter_count()));
        let matches = matches.query_map(values, |row| <(bool, f64, i64)>::try_from(row))?;
        let mut matches = matches.collect::<Result<Vec<_>, _>>()?;
        matches.sort_by(|one, other| other.partial_cmp(one).unwrap_or(Ordering::Equal));
        let (query, mut rows) = (format!("SELECT * FROM {table} WHERE rowid = ?"), Vec::new());
        for (.., row) in matches.iter().skip(part.start).take(part.len()) {
            rows.extend(self.rows(&query, &[row])?);
        }
        Ok(Page { total: matches.len(), rows })
    }

    fn rows<T: DeserializeOwned>(&self, query: &str, values: &[&dyn ToSql]) -> anyhow::Result<Vec<T>> {
        let mut statement = self.connection.prepare_cached(query)?;
        Ok(serde_rusqlite::from_rows(statement.query(values)?).collect::<Result<_, _>>()?)
    }
}

/// As a range, which the index can serve.
const EVENT_STARTS: &str = "(event >= ?1 AND event < ?1 || char(1114111))";
const IS_LISTED_ID: &str = "id IN (SELECT value FROM json_each(?2))";

/// Adds a search of the columns of `names` to the `tests` by id, unless the term is an id. That reads the whole table, and
/// matches only rows that have ended: live ones come from the mirror.
fn term_condition(term: &Term, mut tests: Vec<String>, names: &[&str]) -> (String, Vec<String>) {
    let text = term.text.clone().unwrap_or_default();
    if term.ids.is_empty() {
        tests.extend(names.iter().map(|name| format!(r"({name} LIKE ?3 ESCAPE '\' AND ended NOT NULL)")));
    }
    let pattern = format!("%{}%", text.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_"));
    (tests.join(" OR "), vec![text, json!(term.ids).to_string(), pattern])
}
