//! Nodepool's routes: its listings, and the negotiation and headers that `/ready` shares with them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use http::header::{
    ACCEPT, ACCESS_CONTROL_ALLOW_ORIGIN, CACHE_CONTROL, CONTENT_TYPE, EXPIRES, IF_MODIFIED_SINCE,
    LAST_MODIFIED,
};
use http::{HeaderValue, StatusCode};
use hyper::body::Bytes;
use jiff::Timestamp;
use jiff::fmt::rfc2822::{DateTimeParser, DateTimePrinter};
use slipway_launcher::Inspector;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::{JSON, Reply, Request, TEXT, reply, unavailable};
use crate::observe::tables::{Listing, NodeFilter};

const FRESH_FOR: Duration = Duration::from_secs(1);
const MAX_PAGES: usize = 16;

/// The lock is held while a page is rendered. So clients that ask together share the work, and however many
/// ask, they keep one core busy at most.
#[derive(Clone, Default)]
pub(super) struct Cache(Arc<Mutex<VecDeque<(Query, Instant, Page)>>>);

#[derive(PartialEq)]
struct Query {
    listing: Listing,
    content_type: &'static str,
    /// Nodepool applies them to text only.
    fields: Option<Vec<String>>,
}

#[derive(Clone)]
struct Page {
    body: Bytes,
    made: Timestamp,
}

pub(super) fn ready(request: &Request) -> Reply {
    match negotiate(request) {
        Some(content_type) => Page::new("OK").reply(content_type, request),
        None => not_acceptable(),
    }
}

/// The listing that the route asks for. `None` if the route is no listing.
pub(super) fn listing(request: &Request) -> Option<Listing> {
    Some(match request.uri.path() {
        "/node-list" => {
            let ids = Vec::from_iter(parameter(request, "node_id").as_deref().map(Into::into));
            Listing::Nodes { filter: NodeFilter { ids, ..NodeFilter::default() }, detail: true, holds: None }
        }
        "/request-list" => Listing::Requests,
        "/label-list" => Listing::Labels,
        "/image-list" => Listing::Uploads,
        "/dib-image-list" => Listing::Builds,
        "/image-status" => Listing::ImageStatus,
        _ => return None,
    })
}

impl Cache {
    /// Renders the listing. `None` means that the launcher has stopped.
    pub async fn answer(&self, listing: Listing, request: &Request, inspector: &Inspector) -> Option<Reply> {
        let Some(content_type) = negotiate(request) else { return Some(not_acceptable()) };
        let fields = parameter(request, "fields").filter(|_| content_type == TEXT);
        let fields = fields.map(|fields| fields.split(',').map(str::to_owned).collect());
        let query = Query { listing: listing.clone(), content_type, fields };

        let mut pages = self.0.clone().lock_owned().await;
        pages.retain(|(_, made, _)| made.elapsed() < FRESH_FOR);
        if let Some((.., page)) = pages.iter().find(|(known, ..)| *known == query) {
            return Some(page.clone().reply(content_type, request));
        }
        let copy = inspector.query(move |view| {
            Some((listing.copy(view.mirror.as_ref().ok()?, view.now), view.config.webapp.details))
        });
        let Some((tabulate, details)) = copy.await? else {
            return Some(unavailable("ZooKeeper is out of reach"));
        };
        // The lock goes along, because the rendering carries on when its client hangs up.
        let rendering = tokio::task::spawn_blocking(move || {
            let table = if details { tabulate() } else { tabulate().without_details() };
            let page = Page::new(match &query.fields {
                Some(fields) => table.only(fields).text(),
                None if content_type == TEXT => table.text(),
                None => table.json(),
            });
            pages.truncate(MAX_PAGES - 1);
            pages.push_front((query, Instant::now(), page.clone()));
            page
        });
        Some(rendering.await.ok()?.reply(content_type, request))
    }
}

impl Page {
    fn new(body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), made: Timestamp::now() }
    }

    fn reply(self, content_type: &'static str, request: &Request) -> Reply {
        let known = request.headers.get(IF_MODIFIED_SINCE);
        let known = known.and_then(|date| DateTimeParser::new().parse_timestamp(date.as_bytes()).ok());
        let mut reply = if known.is_some_and(|known| known.as_second() >= self.made.as_second()) {
            let mut reply = reply(StatusCode::NOT_MODIFIED, content_type, "");
            reply.headers_mut().remove(CONTENT_TYPE);
            reply
        } else {
            reply(StatusCode::OK, content_type, self.body)
        };
        let headers = reply.headers_mut();
        headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("max-age=1, public"));
        for (name, time) in [(LAST_MODIFIED, self.made), (EXPIRES, self.made + FRESH_FOR)] {
            let date = DateTimePrinter::new().timestamp_to_rfc9110_string(&time).ok();
            headers.extend(date.and_then(|date| HeaderValue::try_from(date).ok()).map(|date| (name, date)));
        }
        reply
    }
}

/// The last value counts, and an empty one is none.
fn parameter(request: &Request, name: &str) -> Option<String> {
    let pairs = url::form_urlencoded::parse(request.uri.query()?.as_bytes());
    let (_, value) = pairs.filter(|(key, _)| key == name).last()?;
    (!value.is_empty()).then(|| value.into_owned())
}

/// JSON only for a client that ranks it above both kinds of text. One that wants HTML gets plain text.
fn negotiate(request: &Request) -> Option<&'static str> {
    let accepted = request.headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
    let ranges = Vec::from_iter(accepted.flat_map(|value| value.split(',')).filter_map(media_range));
    let weight = |exact: &str, family: &str| {
        let weight = |name: &str| ranges.iter().find(|range| range.0.eq_ignore_ascii_case(name));
        [exact, family, "*/*"].into_iter().find_map(weight).map_or(0.0, |range| range.1)
    };
    let text = weight("text/html", "text/*").max(weight("text/plain", "text/*"));
    if weight(JSON, "application/*") > text {
        return Some(JSON);
    }
    (text > 0.0 || ranges.is_empty()).then_some(TEXT)
}

/// Its name and its weight.
fn media_range(text: &str) -> Option<(&str, f32)> {
    let mut parts = text.split(';').map(str::trim);
    let name = parts.next().filter(|name| name.contains('/'))?;
    let weight = parts.find_map(|part| part.strip_prefix(['q', 'Q'])?.strip_prefix('='));
    Some((name, weight.map_or(Some(1.0), |weight| weight.parse().ok())?))
}

fn not_acceptable() -> Reply {
    reply(StatusCode::NOT_ACCEPTABLE, TEXT, "Accept text/plain or application/json")
}
