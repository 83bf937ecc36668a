//! The web server. It has no login and is often proxied to the world, so it changes nothing and bounds all
//! that a client can make it do.

mod connection;
mod health;
mod listings;
pub mod past;
mod query;
pub mod status;

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, StatusCode};
use http_body_util::Full;
use hyper::body::Bytes;
use nix::sys::resource::{Resource, getrlimit};
use slipway_launcher::{Inspector, Setup};
use slipway_model::config::Webapp;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use self::listings::Cache;
use self::query::Query;
use super::{Meter, prometheus};
use crate::history::History;

const MAX_CONNECTIONS: u64 = 256;

const TEXT: &str = "text/plain; charset=UTF-8";
const JSON: &str = "application/json";

type Request = http::request::Parts;
type Reply = http::Response<Full<Bytes>>;

pub struct Web {
    pub inspector: Inspector,
    pub meter: Meter,
    pub status: status::Turns,
    pub history: History,
    pub past: past::Past,
    pub setups: watch::Receiver<Arc<Setup>>,
    /// Why the configuration's files are not in force, while they are not.
    pub refused_reload: watch::Receiver<Option<String>>,
}

/// `asked_at` is an address of this host at which the server has to answer, such as a pod's.
pub async fn listen(
    Webapp { address, port, .. }: &Webapp,
    asked_at: Option<IpAddr>,
) -> anyhow::Result<TcpListener> {
    let address = covering(address, asked_at);
    let listener = TcpListener::bind((address, *port)).await;
    let listener = listener.with_context(|| format!("cannot listen on {address} port {port} (webapp)"))?;
    tracing::info!("Listening on http://{}", listener.local_addr()?);
    Ok(listener)
}

/// The default address is all of IPv4, which a pod that has only IPv6 lacks.
fn covering(configured: &str, asked_at: Option<IpAddr>) -> &str {
    if configured == Webapp::default().address && asked_at.is_some_and(|it| it.is_ipv6()) {
        "::"
    } else {
        configured
    }
}

impl Web {
    pub async fn serve(self, listener: TcpListener) -> Infallible {
        let (web, cache, mut connections) = (Arc::new(self), Cache::default(), JoinSet::new());
        // Backends, ZooKeeper and the log need the rest of the open files.
        let most = getrlimit(Resource::RLIMIT_NOFILE)
            .map_or(MAX_CONNECTIONS, |(files, _)| MAX_CONNECTIONS.min(files / 4));
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if (connections.len() as u64) < most => match accepted {
                    Ok((stream, _)) => drop(connections.spawn(web.clone().converse(stream, cache.clone()))),
                    // Out of file descriptors, most likely.
                    Err(_) => sleep(Duration::from_millis(100)).await,
                },
            }
        }
    }

    async fn converse(self: Arc<Self>, stream: TcpStream, cache: Cache) {
        let (web, cache) = (&*self, &cache);
        let answer = |request| async move {
            web.route(&request, cache).await.unwrap_or_else(|| unavailable("the launcher is stopping"))
        };
        connection::converse(stream, answer).await;
    }

    fn setup(&self) -> Arc<Setup> {
        self.setups.borrow().clone()
    }

    async fn route(&self, request: &Request, cache: &Cache) -> Option<Reply> {
        if let Some(listing) = listings::listing(request) {
            return cache.answer(listing, request, &self.inspector).await;
        }
        Some(match request.uri.path() {
            "/status.json" => self.status().await?,
            "/explain.json" => self.look_up(Query::of(request)).await?,
            "/nodes.json" => self.table(status::Table::Nodes, Query::of(request)).await?,
            "/requests.json" => self.table(status::Table::Requests, Query::of(request)).await?,
            "/failures.json" => self.table(status::Table::Failures, Query::of(request)).await?,
            "/past-nodes.json" => self.past.nodes(self.setup(), Query::of(request)).await,
            "/past-requests.json" => self.past.requests(self.setup(), Query::of(request)).await,
            "/usage.json" => self.past.usage(self.setup()).await,
            path if let Some(file) = status::file(path) => file,
            "/ready" if self.inspector.query(|view| view.passes > 0).await? => listings::ready(request),
            "/ready" => unavailable("the launcher is starting"),
            "/health" => {
                let refusal = self.refused_reload.borrow().clone();
                self.inspector.query(|view| health::report(view, refusal)).await?
            }
            "/metrics" => {
                let is_refused = self.refused_reload.borrow().is_some();
                let program =
                    prometheus::Program::read(&self.setup(), is_refused, self.history.condition()).await;
                let gauges = self.inspector.query(move |view| prometheus::gauges(view, &program)).await?;
                let metrics = self.meter.totals.with(gauges, &self.setup());
                reply(StatusCode::OK, prometheus::CONTENT_TYPE, metrics)
            }
            _ => reply(StatusCode::NOT_FOUND, TEXT, "Not found"),
        })
    }
}

fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Reply::new(Full::new(body.into()));
    *reply.status_mut() = status;
    let headers =
        [(CONTENT_TYPE, content_type), (X_CONTENT_TYPE_OPTIONS, "nosniff"), (CACHE_CONTROL, "no-store")];
    reply.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    reply
}

fn json_reply(body: &impl serde::Serialize) -> Reply {
    reply(StatusCode::OK, JSON, serde_json::to_vec(body).unwrap_or_default())
}

fn json_error(status: StatusCode, error: &str) -> Reply {
    reply(status, JSON, serde_json::json!({"error": error}).to_string())
}

fn unavailable(why: &'static str) -> Reply {
    reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, why)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_default_address_follows_the_pods_family() {
        let chosen = |configured, pod: &str| covering(configured, pod.parse().ok());
        assert_eq!(chosen("0.0.0.0", "fd00::7"), "::");
        assert_eq!([chosen("0.0.0.0", "10.0.0.7"), chosen("0.0.0.0", "")], ["0.0.0.0"; 2]);
        assert_eq!(chosen("127.0.0.1", "fd00::7"), "127.0.0.1");
    }
}
