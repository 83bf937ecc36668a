//! One SSH key exchange, broken off once the host has proved its key.

use std::sync::Arc;

use russh::client::{self, Config, GexParams, Handler};
use russh::keys::PublicKeyOrCertificate;
use russh::{Preferred, cipher, kex, mac};
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::Error;
use crate::key::{HostKey, KeyType};

const BUFFER: usize = 4096;
/// A host sends a few kilobytes before it has proved its key.
const MAX_BYTES: u64 = 256 * 1024;
const KEXINIT: u8 = 20;

/// Gives the key of the first of `wanted` that the host has, and all types that it offers, in order.
pub(crate) async fn handshake(
    mut stream: TcpStream,
    wanted: &[KeyType],
) -> Result<(HostKey, Vec<KeyType>), Error> {
    // russh gets a pipe and not the socket. Its task would keep a stalled host's socket open after we have
    // given up, and it does not tell which key types the host offers.
    let (ours, theirs) = io::duplex(BUFFER);
    let (mut from_russh, mut to_russh) = io::split(ours);
    let (from_host, mut to_host) = stream.split();
    let mut heard = Vec::new();
    let listen = async {
        let (mut from_host, mut buffer) = (from_host.take(MAX_BYTES), vec![0; BUFFER]);
        while let Ok(count @ 1..) = from_host.read(&mut buffer).await {
            heard.extend(&buffer[..count]);
            if to_russh.write_all(&buffer[..count]).await.is_err() {
                break;
            }
        }
        let _ = to_russh.shutdown().await;
    };
    let relay = async {
        let _ = tokio::join!(listen, io::copy(&mut from_russh, &mut to_host));
        // russh has seen the end of the stream, and says what it means.
        std::future::pending().await
    };
    let outcome = tokio::select! {
        outcome = client::connect_stream(Arc::new(config(wanted)), theirs, TakeKey) => outcome.err(),
        never = relay => never,
    };
    match outcome {
        Some(Stop::Proved(key)) => {
            let unreadable = || Error::Handshake("the host's list of algorithms is malformed".to_owned());
            Ok((key, offered_types(&heard).ok_or_else(unreadable)?))
        }
        Some(Stop::Failed(error)) => Err(error),
        None => Err(Error::Handshake("the host showed no key".to_owned())),
    }
}

/// Includes what only old network devices need. That risks no secret, because none is ever sent.
fn config(wanted: &[KeyType]) -> Config {
    let usual = Preferred::DEFAULT;
    let quick = [
        kex::CURVE25519,
        kex::CURVE25519_PRE_RFC_8731,
        kex::ECDH_SHA2_NISTP256,
        kex::ECDH_SHA2_NISTP384,
        kex::ECDH_SHA2_NISTP521,
        kex::DH_G14_SHA256,
    ];
    let rare = [kex::DH_G16_SHA512, kex::DH_GEX_SHA256, kex::DH_G14_SHA1, kex::DH_GEX_SHA1, kex::DH_G1_SHA1];
    let post_quantum = [
        kex::MLKEM768X25519_SHA256,
        kex::SNTRUP761X25519_SHA512,
        kex::SNTRUP761X25519_SHA512_OPENSSH,
        kex::MLKEM768NISTP256_SHA256,
        kex::MLKEM1024NISTP384_SHA384,
    ];
    let ciphers = [cipher::AES_128_GCM, cipher::AES_256_CBC, cipher::AES_192_CBC, cipher::AES_128_CBC];
    let mut config = Config::default();
    config.gex = GexParams::new(2048, 3072, 8192).unwrap_or_default();
    config.preferred.key = wanted.iter().flat_map(|it| it.algorithms()).cloned().collect();
    config.preferred.kex = quick.into_iter().chain(post_quantum).chain(rare).collect();
    config.preferred.cipher = usual.cipher.iter().copied().chain(ciphers).collect();
    config.preferred.mac = usual.mac.iter().copied().chain([mac::HMAC_SHA1_ETM, mac::HMAC_SHA1]).collect();
    config
}

/// Reads the host's first packet, which follows its version line in the clear (RFC 4253, 6 and 7.1).
fn offered_types(heard: &[u8]) -> Option<Vec<KeyType>> {
    let mut lines = heard.split_inclusive(|byte| *byte == b'\n');
    let mut rest = heard;
    loop {
        let line = lines.next()?;
        rest = rest.get(line.len()..)?;
        if line.starts_with(b"SSH-") {
            break;
        }
    }
    // A packet is the length of its padding, a message number and that message's fields.
    let mut fields = loop {
        if let [_, KEXINIT, cookie_and_fields @ ..] = take_counted(&mut rest)? {
            break cookie_and_fields.get(16..)?;
        }
    };
    let _key_exchanges = take_counted(&mut fields)?;
    let names = Vec::from_iter(str::from_utf8(take_counted(&mut fields)?).ok()?.split(','));
    let is_offered = |it: &KeyType| it.algorithms().iter().any(|way| names.contains(&way.as_str()));
    Some(KeyType::ALL.into_iter().filter(is_offered).collect())
}

fn take_counted<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (count, rest) = bytes.split_first_chunk()?;
    let (taken, rest) = rest.split_at_checked(u32::from_be_bytes(*count).try_into().ok()?)?;
    *bytes = rest;
    Some(taken)
}

struct TakeKey;

/// The key leaves russh as an error, which also ends the session.
#[derive(Debug)]
enum Stop {
    Proved(HostKey),
    Failed(Error),
}

impl From<russh::Error> for Stop {
    fn from(error: russh::Error) -> Self {
        Self::Failed(match error {
            russh::Error::IO(_) | russh::Error::Disconnect | russh::Error::HUP => Error::Closed,
            russh::Error::NoCommonAlgo { theirs, .. } => {
                Error::Handshake(format!("the host offers only {:.300}", theirs.join(", ")))
            }
            other => Error::Handshake(other.to_string()),
        })
    }
}

impl Handler for TakeKey {
    type Error = Stop;

    /// russh has verified the host's signature by now.
    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> Result<bool, Stop> {
        let PublicKeyOrCertificate::PublicKey { key, .. } = shown else { return Ok(false) };
        HostKey::new(key).map_or(Ok(false), |key| Err(Stop::Proved(key)))
    }
}
