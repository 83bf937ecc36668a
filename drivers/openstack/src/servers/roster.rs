//! The project's servers, kept current by asking for what has changed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use slipway_driver::Result;
use tokio::time::Instant;

use super::server::Server;
use crate::listing::Source;
use crate::mark::Mark;
use crate::replies::{found, parse, parse_each};
use crate::session::{Call, Fault, Service, Session};

/// Not every change moves a server's time of update: a new address does not.
const WHOLE_EVERY: Duration = Duration::from_secs(45);
/// Covers the clocks of Nova's hosts against each other, and a change that is stamped before it is committed.
const OVERLAP: Duration = Duration::from_secs(10);
/// From here a server tells the size of its flavor, even of a deleted or a private one.
const WITH_FLAVORS: (u8, u8) = (2, 47);
/// Listings between two direct questions about a server that they lack.
const MISSES_PER_QUESTION: u32 = 10;

pub struct Roster {
    /// By id. Those deleted since the last whole listing are still here.
    servers: BTreeMap<String, Arc<Server>>,
    /// When the last whole listing began.
    whole_at: Instant,
    /// By the cloud's clock, which need not agree with ours.
    changes_since: Option<Timestamp>,
}

impl Roster {
    pub fn whole(servers: Vec<Server>) -> Self {
        let servers = servers.into_iter().map(|server| (server.id.clone(), Arc::new(server))).collect();
        Self { servers, whole_at: Instant::now(), changes_since: None }
    }

    pub fn get(&self, id: &str) -> Option<&Arc<Server>> {
        self.servers.get(id)
    }

    pub fn existing(&self) -> impl Iterator<Item = &Arc<Server>> {
        self.servers.values().filter(|server| !server.is_gone())
    }

    /// Those that exist and carry the provider's name.
    pub fn marked(&self, provider: &str) -> impl Iterator<Item = (&Arc<Server>, Mark)> {
        self.existing().filter_map(move |server| Some((server, server.mark(provider)?)))
    }
}

/// A call for servers, in the microversion that tells all that we read of them.
async fn detailed(session: &Session, path: &[&str]) -> Result<Call, Fault> {
    let newest = session.max_microversion(Service::Compute).await?;
    let version = newest.map(|newest| newest.min(WITH_FLAVORS));
    let call = Call::get(Service::Compute, path);
    Ok(version.into_iter().fold(call, |call, (major, minor)| call.microversion(major, minor)))
}

pub struct Nova(pub Arc<Session>);

impl Source for Nova {
    type Contents = Roster;

    async fn list(&self, last: Option<&Roster>) -> Result<Roster> {
        let listing = |fault: Fault| fault.during("listing servers");
        let mut call = detailed(&self.0, &["servers", "detail"]).await.map_err(listing)?;
        let base = last.filter(|last| last.whole_at.elapsed() < WHOLE_EVERY);
        let base = base.and_then(|last| Some((last, last.changes_since?)));
        if let Some((_, since)) = base {
            call = call.query("changes-since", format_args!("{since:.0}"));
        }
        let began = Instant::now();
        let (servers, date) = self.0.pages_dated(call, "servers").await.map_err(listing)?;
        let mut roster = Roster { whole_at: began, ..Roster::whole(parse_each("servers", &servers)?) };
        roster.changes_since = date.and_then(|date| date.checked_sub(began.elapsed() + OVERLAP).ok());
        if let Some((last, _)) = base {
            let changed = std::mem::replace(&mut roster.servers, last.servers.clone());
            roster.servers.extend(changed);
            roster.whole_at = last.whole_at;
        }
        Ok(roster)
    }
}

/// Follows one server through the listings.
pub struct Trail {
    id: String,
    /// Whether a listing's entry can be believed.
    is_current: fn(&Server) -> bool,
    /// Its absence means nothing until a whole listing has begun after this.
    new_at: Option<Instant>,
    misses: u32,
}

pub enum News {
    Seen(Arc<Server>),
    Gone,
    Nothing,
}

impl Trail {
    /// A server that waits for its host has no time of update yet, and so is not among the changes.
    pub fn starting(id: &str) -> Self {
        Self { id: id.to_owned(), is_current: |_| true, new_at: Some(Instant::now()), misses: 0 }
    }

    /// A server that is deleted before it has a cell drops out of the changes without a last entry.
    pub fn leaving(id: &str) -> Self {
        Self { is_current: Server::is_leaving, new_at: None, ..Self::starting(id) }
    }

    /// Absence proves nothing, since Nova leaves out the servers of a cell that is down. So then Nova is asked.
    pub async fn news(&mut self, roster: &Roster, session: &Session) -> Result<News> {
        match self.read(roster) {
            Some(news) => Ok(news),
            None => self.ask(session).await,
        }
    }

    /// `None` when it is time to ask.
    fn read(&mut self, roster: &Roster) -> Option<News> {
        if let Some(server) = roster.get(&self.id).filter(|server| (self.is_current)(server)) {
            self.misses = 0;
            return Some(News::of(server.clone()));
        }
        if self.new_at.is_none_or(|new_at| new_at < roster.whole_at) {
            self.misses += 1;
        }
        // A single miss is usual while a new server moves into its cell.
        (self.misses % MISSES_PER_QUESTION != 2).then_some(News::Nothing)
    }

    pub async fn ask(&self, session: &Session) -> Result<News> {
        let reply = async { found(session.send(detailed(session, &["servers", &self.id]).await?).await) };
        match reply.await.map_err(|fault| fault.during("looking for the server"))? {
            Some(reply) => Ok(News::of(Arc::new(parse("server", &reply["server"])?))),
            None => Ok(News::Gone),
        }
    }
}

impl News {
    fn of(server: Arc<Server>) -> Self {
        if server.is_gone() && !server.is_soft_deleted() { Self::Gone } else { Self::Seen(server) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_new_server_is_asked_for_only_once_a_whole_listing_lacks_it() {
        let questions = |trail: &mut Trail, roster: &Roster| {
            Vec::from_iter((1..=15).filter(|_| trail.read(roster).is_none()))
        };
        let earlier = Roster::whole(Vec::new());
        let mut trail = Trail::starting("a");
        assert_eq!(questions(&mut trail, &earlier), [0; 0]);
        assert_eq!(questions(&mut Trail::leaving("a"), &earlier), [2, 12]);
        tokio::time::advance(WHOLE_EVERY).await;
        assert_eq!(questions(&mut trail, &Roster::whole(Vec::new())), [2, 12]);
    }
}
