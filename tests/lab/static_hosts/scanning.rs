//! The key scan by itself, against sshds with unusual keys and settings.

use slipway_keyscan::{Depth, Error, HostKey, Target};

use crate::harness::TIMEOUT;
use crate::harness::sshd::Sshd;

async fn scan(port: u16, known: &[HostKey]) -> Result<Vec<HostKey>, Error> {
    let target = Target { host: "localhost".into(), port, depth: Depth::Keys };
    Ok(target.probe(TIMEOUT, known).await?.keys)
}

fn texts(keys: &[HostKey]) -> Vec<String> {
    keys.iter().map(HostKey::to_string).collect()
}

#[tokio::test]
async fn a_scan_takes_a_connection_for_each_key_and_a_second_look_takes_one() {
    let sshd = Sshd::start(&["ed25519", "ecdsa-256", "ecdsa-384", "ecdsa-521", "rsa-2048"]).await;
    let host = sshd.host().await;
    let mut keys = scan(host.port, &[]).await.unwrap();
    assert_eq!((texts(&keys), host.connections()), (sshd.keys.clone(), 5));

    keys.reverse();
    assert_eq!(texts(&scan(host.port, &keys).await.unwrap()), sshd.keys);
    assert_eq!(host.connections(), 6);

    // A type that is new shows in the first handshake.
    assert_eq!(texts(&scan(host.port, &keys[..4]).await.unwrap()), sshd.keys);
}

#[tokio::test]
async fn an_old_network_device_is_scanned() {
    for exchange in ["diffie-hellman-group14-sha1", "diffie-hellman-group-exchange-sha1"] {
        let settings = format!(
            "KexAlgorithms {exchange}\nHostKeyAlgorithms ssh-rsa\nCiphers aes128-cbc\nMACs hmac-sha1"
        );
        let sshd = Sshd::start_with(&["rsa-1024"], &settings).await;
        assert_eq!(texts(&scan(sshd.port, &[]).await.unwrap()), sshd.keys, "{exchange}");
    }
}

#[tokio::test]
async fn a_host_with_only_a_post_quantum_key_exchange_is_scanned() {
    let sshd = Sshd::start_with(&["ed25519"], "KexAlgorithms sntrup761x25519-sha512@openssh.com").await;
    assert_eq!(texts(&scan(sshd.port, &[]).await.unwrap()), sshd.keys);
}

#[tokio::test]
async fn each_handshake_has_the_whole_timeout() {
    let (sshd, limit) = (Sshd::start(&["ed25519", "ecdsa"]).await, std::time::Duration::from_secs(10));
    let host =
        crate::harness::sshd::Host::new(crate::harness::sshd::Mood::Slow(sshd.port, limit * 6 / 10)).await;
    let target = slipway_keyscan::Target {
        host: "127.0.0.1".into(),
        port: host.port,
        depth: slipway_keyscan::Depth::Keys,
    };
    assert_eq!(texts(&target.probe(limit, &[]).await.unwrap().keys), sshd.keys);
}

#[tokio::test]
async fn a_host_with_no_key_that_we_know_says_what_it_has() {
    let sshd = Sshd::start_with(&["dsa"], "HostKeyAlgorithms ssh-dss").await;
    assert_eq!(scan(sshd.port, &[]).await, Err(Error::Handshake("the host offers only ssh-dss".into())));
}
