//! Getting a session from one of the servers.
//!
//! zookeeper-client reports every failed handshake alike, and checks either all servers' names or none. So the
//! servers are greeted first, to learn why one fails and whether its certificate names a host.

use std::time::Duration;

use anyhow::anyhow;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use slipway_model::config::{Server, ZooKeeper};
use tokio::time::{Instant, timeout_at};
use zookeeper_client as zk;

use super::tls::{Credentials, Greeting, WrongName};

/// How long the other servers are waited for once one has answered, as a fraction of the session timeout.
const GRACE_DIVISOR: u32 = 10;
const NO_SESSION: &str = "TLS works, but the server gave no session; the ensemble may lack a quorum";

/// The result of the handshake with each server, in order.
type Greetings = Vec<anyhow::Result<Greeting>>;

/// Ends within one session timeout. The error has each server's cause.
pub async fn connect_to_any(settings: &ZooKeeper, credentials: &Credentials) -> anyhow::Result<zk::Client> {
    let deadline = Instant::now() + settings.timeout;
    // As long as the client waits for one server.
    let limit = settings.timeout * 2 / 5;
    let mut greetings = Greetings::new();
    // A server that failed may only have been slow.
    for _ in 0..2 {
        let Ok(new) = timeout_at(deadline, greet(settings, credentials, limit)).await else { break };
        greetings = new;
        if greetings.iter().any(Result::is_ok)
            && let Ok(opened) = timeout_at(deadline, open(settings, credentials, &greetings)).await
            && let Some(client) = opened?
        {
            return Ok(client);
        }
    }
    let cause = |(server, greeting): (_, anyhow::Result<Greeting>)| match greeting {
        Ok(_) => format!("{}: {NO_SESSION}", address(server)),
        Err(error) => format!("{}: {error:#}", address(server)),
    };
    Err(anyhow!(Vec::from_iter(settings.servers.iter().zip(greetings).map(cause)).join("; ")))
}

async fn greet(settings: &ZooKeeper, credentials: &Credentials, limit: Duration) -> Greetings {
    let servers = settings.servers.iter().enumerate();
    let mut handshakes = FuturesUnordered::from_iter(
        servers.map(|(index, server)| async move { (index, credentials.shake_hands(server, limit).await) }),
    );
    let mut greetings = Vec::from_iter(settings.servers.iter().map(|_| Err(anyhow!("no answer in time"))));
    let mut deadline = Instant::now() + settings.timeout;
    while let Ok(Some((index, greeting))) = timeout_at(deadline, handshakes.next()).await {
        if greeting.is_ok() {
            deadline = deadline.min(Instant::now() + settings.timeout / GRACE_DIVISOR);
        }
        greetings[index] = greeting;
    }
    greetings
}

/// Opens a session. `None` if no server gives a session.
async fn open(
    settings: &ZooKeeper,
    credentials: &Credentials,
    greetings: &Greetings,
) -> anyhow::Result<Option<zk::Client>> {
    let checks_names = greetings.iter().flatten().all(|greeting| greeting.name_was_checked);
    // Servers that are down stay in the list, so that the session can move to them later.
    let (mut addresses, mut refusals) = (Vec::new(), Vec::new());
    for (server, greeting) in settings.servers.iter().zip(greetings) {
        let refusal = greeting.as_ref().err().filter(|error| error.is::<WrongName>());
        refusals.extend(refusal.map(|error| (server, error)));
        if checks_names || refusal.is_none() {
            addresses.push(address(server));
        }
        // The client tries only the first of a name's addresses that takes a connection. It checks a certificate
        // against what it is given, so an address can stand in only for a name that is not checked.
        let serving = greeting.as_ref().ok().and_then(|it| it.one_of_several).filter(|_| !checks_names);
        addresses.extend(serving.map(|it| it.to_string()));
    }
    let connector = zk::Client::connector()
        .with_session_timeout(settings.timeout)
        .with_tls(credentials.options(checks_names)?)
        .with_fail_eagerly();
    let Ok(client) = connector.secure_connect(&addresses.join(",")).await else { return Ok(None) };
    for (server, error) in refusals {
        tracing::warn!("Not using the ZooKeeper server {}: {error:#}", address(server));
    }
    Ok(Some(client))
}

fn address(Server { host, port }: &Server) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
