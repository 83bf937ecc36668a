//! `slipway explain` and `slipway quota`.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::anyhow;
use serde_json::{Value, json};
use slipway_driver::{NodeId, RequestId};
use slipway_model::text::printable;
use slipway_model::time::Time;
use slipway_planner::explain::{Explanation, Fleet, Page, Search, Term, text};

use super::{Format, print, snapshot, values};
use crate::config::Loader;
use crate::history::story::{NodeStory, RequestStory};
use crate::history::{Filter, Places, Reader};

/// A tenant can have thousands.
const MAX_MATCHES: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// Such as 200-0000000042. With no argument at all, the queue is summarised
    #[arg(conflicts_with_all = ["event", "job", "tenant", "node"])]
    request_id: Option<String>,
    /// Tell this node's story, also after it has gone
    #[arg(long, value_name = "ID", conflicts_with_all = ["event", "job", "tenant"])]
    node: Option<String>,
    /// Zuul's event id, or its start
    #[arg(long)]
    event: Option<String>,
    /// The job's name
    #[arg(long)]
    job: Option<String>,
    /// The tenant's name
    #[arg(long)]
    tenant: Option<String>,
    /// Leave out what ended earlier: a length such as 2h, or a date
    #[arg(long, value_name = "WHEN", value_parser = values::moment)]
    since: Option<Time>,
    #[command(flatten)]
    format: Format,
}

/// One request or node, as it is printed.
struct Answer {
    json: Value,
    text: String,
}

impl Answer {
    fn of_live(it: &Explanation) -> Self {
        Self { json: json!(it), text: text::explanation(it, Time::now()) }
    }

    fn of_request(it: &RequestStory) -> Self {
        Self { json: json!(it), text: it.text() }
    }

    fn of_node(it: &NodeStory) -> Self {
        Self { json: json!(it), text: it.text() }
    }
}

pub async fn run(args: Args, loader: &Loader) -> anyhow::Result<ExitCode> {
    let Args { request_id, node, event, job, tenant, since, format } = args;
    let history = || Reader::open(&Places::from_environment(), &*loader.load_offline()?);
    let Answer { json, text } = match (request_id, node) {
        (Some(id), _) => request(Term::new(&id).request().unwrap_or(&id), loader, history).await?,
        (_, Some(id)) => self::node(&Term::new(&id).id().into(), since, loader, history).await?,
        _ if event.is_some() || job.is_some() || tenant.is_some() || since.is_some() => {
            let event = event.map(|typed| Term::new(&typed).event().unwrap_or(&typed).to_owned());
            search(&Search { event, job, tenant, since }, loader, history).await?
        }
        _ => {
            let overview = with_fleet(loader, |fleet| fleet.overview()).await?;
            Answer { json: json!(overview), text: text::overview(&overview, Time::now()) }
        }
    };
    print(if format.json { json.to_string() } else { text })?;
    Ok(ExitCode::SUCCESS)
}

async fn with_fleet<T>(loader: &Loader, look: impl FnOnce(&Fleet) -> T) -> anyhow::Result<T> {
    snapshot(loader, |store| look(&Fleet::new(store.mirror(), Time::now(), true))).await
}

/// The error for a search that has found nothing, with whichever source could not be asked.
fn nothing(what: String, live: Option<anyhow::Error>, past: Option<anyhow::Error>) -> anyhow::Error {
    live.unwrap_or_else(|| match past {
        Some(error) => anyhow!("{what} in ZooKeeper, and {error:#}"),
        None => anyhow!("{what} in ZooKeeper or in the history"),
    })
}

fn warn_of_zookeeper(error: Option<&anyhow::Error>) {
    error
        .into_iter()
        .for_each(|error| eprintln!("This is from the history alone: {}", printable(&format!("{error:#}"))));
}

async fn request(
    id: &str,
    loader: &Loader,
    history: impl Fn() -> anyhow::Result<Reader>,
) -> anyhow::Result<Answer> {
    let live = with_fleet(loader, |fleet| fleet.explain(&id.into())).await;
    if let Some(found) = live.as_ref().ok().and_then(Option::as_ref).filter(|it| it.state != "gone") {
        return Ok(Answer::of_live(found));
    }
    let past = history().and_then(|reader| {
        let row = reader.requests(Filter::Id(id), Time::EPOCH, 0..1)?.rows.pop();
        row.map(|row| reader.request_story(row, true)).transpose()
    });
    match (live, past) {
        (live, Ok(Some(story))) => {
            warn_of_zookeeper(live.as_ref().err());
            Ok(Answer::of_request(&story))
        }
        (Ok(Some(gone)), _) => Ok(Answer::of_live(&gone)),
        (live, past) => Err(nothing(format!("there is no request {id}"), live.err(), past.err())),
    }
}

async fn node(
    id: &NodeId,
    since: Option<Time>,
    loader: &Loader,
    history: impl Fn() -> anyhow::Result<Reader>,
) -> anyhow::Result<Answer> {
    let past = history().and_then(|reader| {
        let row = reader.nodes(Filter::Id(id), since.unwrap_or_default(), 0..1)?.rows.pop();
        row.map(|row| reader.node_story(row, true, Time::now())).transpose()
    });
    if let Ok(Some(story)) = &past {
        return Ok(Answer::of_node(story));
    }
    match snapshot(loader, |store| store.mirror().node(id).cloned()).await {
        Ok(Some(node)) => {
            past.err().into_iter().for_each(|error| {
                eprintln!("This is from its record alone: {}", printable(&format!("{error:#}")))
            });
            Ok(Answer::of_node(&NodeStory::of_record(id, &node, Time::now())))
        }
        live => Err(nothing(format!("there is no node {id}"), live.err(), past.err())),
    }
}

/// The requests that a search finds in ZooKeeper.
#[derive(Default)]
struct LiveMatches {
    first: Vec<Explanation>,
    /// All but those of the first whose end ZooKeeper does not know.
    known: BTreeSet<RequestId>,
}

impl LiveMatches {
    fn find(fleet: &Fleet, search: &Search) -> Self {
        let ids = fleet.find(search);
        let first = Vec::from_iter(ids.iter().take(MAX_MATCHES).filter_map(|id| fleet.explain(id)));
        let mut known = BTreeSet::from_iter(ids);
        first.iter().filter(|it| it.state == "gone").for_each(|it| _ = known.remove(&it.about.request));
        Self { first, known }
    }
}

/// The history's matches, without the failures that are `known` from ZooKeeper too.
fn past_matches(
    reader: &Reader,
    search: &Search,
    known: &BTreeSet<RequestId>,
) -> anyhow::Result<Page<RequestStory>> {
    let since = search.since.unwrap_or_default();
    let Page { total, mut rows } = reader.requests(Filter::Search(search), since, 0..2 * MAX_MATCHES)?;
    let total = total - rows.extract_if(.., |row| known.contains(&row.id)).count();
    Ok(Page {
        total,
        rows: rows.into_iter().map(|row| reader.request_story(row, true)).collect::<Result<_, _>>()?,
    })
}

async fn search(
    search: &Search,
    loader: &Loader,
    history: impl Fn() -> anyhow::Result<Reader>,
) -> anyhow::Result<Answer> {
    let (live, live_error) = match with_fleet(loader, |fleet| LiveMatches::find(fleet, search)).await {
        Ok(live) => (live, None),
        Err(error) => (LiveMatches::default(), Some(error)),
    };
    let past = history().and_then(|reader| past_matches(&reader, search, &live.known));
    let (stories, past_total) = past.as_ref().map_or((&[][..], 0), |page| (&page.rows, page.total));
    let is_told = |it: &&Explanation| stories.iter().any(|story| story.about.request == it.about.request);
    let explained = live.first.iter().filter(|it| !is_told(it)).map(Answer::of_live);
    let mut answers = Vec::from_iter(explained.chain(stories.iter().map(Answer::of_request)));
    if answers.is_empty() {
        return Err(nothing("no request matches".to_owned(), live_error, past.err()));
    }
    warn_of_zookeeper(live_error.as_ref());
    if search.event.is_some() {
        answers.sort_by_key(|answer| answer.json["state"] != "failed");
    }
    let total = answers.len().max(live.known.len() + past_total);
    if total > MAX_MATCHES {
        eprintln!("About {total} requests match; these are the first {MAX_MATCHES}");
    }
    let (json, texts): (Vec<_>, Vec<_>) =
        answers.into_iter().take(MAX_MATCHES).map(|it| (it.json, it.text)).unzip();
    Ok(Answer { json: json.into(), text: texts.join("\n\n---\n") })
}

pub async fn quota(format: Format, loader: &Loader) -> anyhow::Result<ExitCode> {
    let file = loader.load()?;
    let quota = snapshot(loader, |store| Fleet::new(store.mirror(), Time::now(), true).quota(&file)).await?;
    print(if format.json { json!(quota).to_string() } else { text::quota(&quota) })?;
    Ok(ExitCode::SUCCESS)
}
