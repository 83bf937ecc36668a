//! Learns the SSH host keys of a host, or that its port is open. It never logs in.
//!
//! [`Target::probe`] is one try. [`Scanner::wait_for`] repeats it for a host that is still booting.

mod handshake;
mod key;
#[cfg(test)]
mod tests;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::handshake::handshake;
pub use crate::key::HostKey;
use crate::key::KeyType;

const SCANS_AT_ONCE: usize = 100;
/// A booting host may drop a connection's first packets, and the kernel repeats them ever more slowly.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const BETWEEN_TRIES: Duration = Duration::from_secs(1);

/// Why a probe failed. One cause always has the same words, so a caller can log each cause once.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the name does not resolve: {0}")]
    Resolve(String),
    #[error("cannot connect: {0}")]
    Connect(io::ErrorKind),
    #[error("no answer within {} s", .0.as_secs_f64())]
    Silent(Duration),
    #[error("the connection was closed during the SSH handshake")]
    Closed,
    #[error("the SSH handshake failed: {0}")]
    Handshake(String),
}

/// How far a probe goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// The name resolves. Nothing is sent to the host.
    Address,
    /// The port takes a connection.
    Port,
    /// The host proves that it has its keys.
    Keys,
}

impl Depth {
    /// All that can be learnt of a host with this `connection-type`.
    pub fn of(connection_type: &str) -> Self {
        if matches!(connection_type, "ssh" | "network_cli") { Self::Keys } else { Self::Port }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    /// A name or an address.
    pub host: Arc<str>,
    pub port: u16,
    pub depth: Depth,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    /// The first of the host's addresses that answered.
    pub address: IpAddr,
    /// One of each type, in a fixed order. Never empty at [`Depth::Keys`], and always empty otherwise.
    pub keys: Vec<HostKey>,
}

impl Target {
    /// Tries once. The connection and each handshake have the whole `limit`. Dropping the future closes its connections.
    ///
    /// With the keys of an earlier answer as `known`, one handshake is enough if the host proves the first of
    /// them and offers the same types as before.
    pub async fn probe(&self, limit: Duration, known: &[HostKey]) -> Result<Answer, Error> {
        self.ask(known, limit, limit).await
    }

    async fn ask(&self, known: &[HostKey], to_connect: Duration, limit: Duration) -> Result<Answer, Error> {
        let resolve = async {
            lookup_host((&*self.host, self.port)).await.map_err(|error| Error::Resolve(error.to_string()))
        };
        let addresses = Vec::from_iter(within(to_connect, resolve).await?);
        let first = addresses.first().ok_or_else(|| Error::Resolve("it has no address".to_owned()))?;
        if self.depth == Depth::Address {
            return Ok(Answer { address: first.ip(), keys: Vec::new() });
        }
        let stream = within(to_connect, connect(&addresses)).await?;
        let address = stream.peer_addr().map_err(|error| Error::Connect(error.kind()))?;
        let keys =
            if self.depth == Depth::Keys { scan(stream, address, known, limit).await? } else { Vec::new() };
        Ok(Answer { address: address.ip(), keys })
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    timeout(limit, work).await.unwrap_or(Err(Error::Silent(limit)))
}

async fn connect(addresses: &[SocketAddr]) -> Result<TcpStream, Error> {
    let connected = TcpStream::connect(addresses).await;
    let connected = connected.and_then(|stream| stream.set_nodelay(true).map(|()| stream));
    connected.map_err(|error| Error::Connect(error.kind()))
}

/// A handshake shows one key. The first also shows which other types there are, so a scan makes one connection
/// for each key and at most four at once. That matters: by default sshd drops connections beyond ten that have
/// not logged in (`MaxStartups`), and counts each against its source (`PerSourcePenalties`).
async fn scan(
    stream: TcpStream,
    address: SocketAddr,
    known: &[HostKey],
    limit: Duration,
) -> Result<Vec<HostKey>, Error> {
    let mut types = KeyType::ALL;
    types.sort_by_key(|it| known.first().and_then(HostKey::key_type) != Some(*it));
    let (first, offered) = within(limit, handshake(stream, &types)).await?;

    let mut keys = known.to_vec();
    keys.sort();
    if known.first() == Some(&first) && keys.iter().filter_map(HostKey::key_type).eq(offered.iter().copied())
    {
        return Ok(keys);
    }

    let fetch = async |key_type| {
        within(limit, async { Ok(handshake(connect(&[address]).await?, &[key_type]).await?.0) }).await
    };
    let others = Vec::from_iter(offered.into_iter().filter(|it| first.key_type() != Some(*it)));
    let fetched: Vec<Result<_, Error>> = join_all(others.iter().copied().map(fetch)).await;
    let mut keys = vec![first];
    for (key_type, result) in others.into_iter().zip(fetched) {
        // Switches and routers may take only one connection at a time.
        match if result.is_ok() { result } else { fetch(key_type).await } {
            Ok(key) => keys.push(key),
            // A key that we cannot verify is left out, but a lost connection must not pass for a lost key.
            Err(Error::Handshake(_)) => {}
            Err(error) => return Err(error),
        }
    }
    keys.sort();
    Ok(keys)
}

/// Waits for one provider's new hosts, with at most 100 tries under way.
#[derive(Debug)]
pub struct Scanner {
    turns: Semaphore,
}

impl Default for Scanner {
    fn default() -> Self {
        Self { turns: Semaphore::new(SCANS_AT_ONCE) }
    }
}

impl Scanner {
    /// Tries until the host answers or `limit` is over, and then gives the last failure.
    pub async fn wait_for(&self, target: &Target, limit: Duration) -> Result<Answer, Error> {
        let mut last = Error::Silent(limit);
        let tries = async {
            loop {
                let turn = self.turns.acquire().await;
                match target.ask(&[], CONNECT_TIMEOUT, limit).await {
                    Ok(answer) => return answer,
                    Err(error) => last = error,
                }
                drop(turn);
                sleep(BETWEEN_TRIES).await;
            }
        };
        timeout(limit, tries).await.map_err(|_| last)
    }
}
