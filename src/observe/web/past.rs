//! The status page's routes into the history.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use serde_json::{Value, json};
use slipway_launcher::Setup;
use slipway_model::time::Time;
use slipway_planner::explain::Page;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use super::query::Query;
use super::{Reply, json_error, json_reply};
use crate::history::usage::By;
use crate::history::{Filter, Places, Reader};

const DAY: Duration = Duration::from_secs(86_400);
/// After a query, the file is left alone for this many times as long as the query took.
const REST: u32 = 3;
/// The sums are shared by all clients for this many times as long as they took, and for at least [`FRESH_FOR`].
const REST_OF_SUMS: u32 = 100;
const FRESH_FOR: Duration = Duration::from_secs(2);

type Answer = Result<Value, String>;

/// Queries run on another thread, one at a time, so that no client can take more than a part of one core.
pub struct Past {
    places: Places,
    next_query: Arc<Mutex<Instant>>,
    sums: Arc<Mutex<Option<(Instant, Answer)>>>,
}

impl Past {
    pub fn new(places: Places) -> Self {
        Self { places, next_query: Arc::new(Mutex::new(Instant::now())), sums: Arc::default() }
    }

    pub(super) async fn nodes(&self, setup: Arc<Setup>, query: Query) -> Reply {
        self.search(setup, query, |reader, filter, part, details| {
            let Page { total, rows } = reader.nodes(filter, Time::EPOCH, part)?;
            let rows = rows.into_iter().map(|row| reader.node_story(row, details, Time::now()));
            Ok(json!(Page { total, rows: rows.collect::<Result<_, _>>()? }))
        })
        .await
    }

    pub(super) async fn requests(&self, setup: Arc<Setup>, query: Query) -> Reply {
        self.search(setup, query, |reader, filter, part, details| {
            let Page { total, rows } = reader.requests(filter, Time::EPOCH, part)?;
            let rows = rows.into_iter().map(|row| reader.request_story(row, details));
            Ok(json!(Page { total, rows: rows.collect::<Result<_, _>>()? }))
        })
        .await
    }

    async fn search(
        &self,
        setup: Arc<Setup>,
        Query { term, part }: Query,
        find: fn(&Reader, Filter, std::ops::Range<usize>, bool) -> anyhow::Result<Value>,
    ) -> Reply {
        let Some(term) = term else {
            return json_error(StatusCode::BAD_REQUEST, "give an id or a name as ?find=");
        };
        let (mut next, places) = (self.next_query.clone().lock_owned().await, self.places.clone());
        sleep_until(*next).await;
        // The lock goes along, so that the rest counts even if the client hangs up meanwhile.
        let query = tokio::task::spawn_blocking(move || {
            let (began, details) = (Instant::now(), setup.webapp.details);
            let answer = read(&places, &setup, |reader| {
                find(reader, Filter::Term { term: &term, details }, part, details)
            });
            *next = Instant::now() + began.elapsed() * REST;
            answer
        });
        as_reply(query.await.unwrap_or_else(|error| Err(error.to_string())))
    }

    /// The last day's and the last week's use, by label.
    pub(super) async fn usage(&self, setup: Arc<Setup>) -> Reply {
        let (mut sums, places) = (self.sums.clone().lock_owned().await, self.places.clone());
        if let Some((_, answer)) = sums.as_ref().filter(|(stale_at, _)| Instant::now() < *stale_at) {
            return as_reply(answer.clone());
        }
        let query = tokio::task::spawn_blocking(move || {
            let (began, now) = (Instant::now(), Time::now());
            let answer = read(&places, &setup, |reader| {
                let last = |days| reader.usage(&[By::Label], now.before(DAY * days), now, now);
                Ok(json!({"day": last(1)?, "week": last(7)?}))
            });
            *sums = Some((Instant::now() + FRESH_FOR.max(began.elapsed() * REST_OF_SUMS), answer.clone()));
            answer
        });
        as_reply(query.await.unwrap_or_else(|error| Err(error.to_string())))
    }
}

fn read(places: &Places, setup: &Setup, query: impl FnOnce(&Reader) -> anyhow::Result<Value>) -> Answer {
    if !setup.history.enabled {
        return Err("the history is switched off".to_owned());
    }
    let reader = places.for_launcher(&setup.history).and_then(|path| Reader::open_at(&path, setup));
    reader.and_then(|reader| query(&reader)).map_err(|error| match setup.webapp.details {
        true => format!("the history cannot be read: {error:#}"),
        false => "the history cannot be read; `slipway usage` says why".to_owned(),
    })
}

fn as_reply(answer: Answer) -> Reply {
    answer.map_or_else(|why| json_error(StatusCode::SERVICE_UNAVAILABLE, &why), |body| json_reply(&body))
}
