//! Hosts that misbehave. The lab's tests scan a real sshd.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket};

use super::*;

const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBWYULIfdpzXEifwr1ohpyjtUt1nbWkeP7tB/+ZiCnhP";
const FINGERPRINT: &str = "ssh-ed25519 SHA256:0Mh3Vy/90kT+B4z5Q6PWOTyFg1pbStGXPk1YH1Ie4XU";
const TIMEOUT: Duration = Duration::from_secs(90);

/// A port that refuses connections until the socket listens.
fn closed_port(depth: Depth) -> (TcpSocket, Target) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, Target { host: "127.0.0.1".into(), port, depth })
}

fn open_port(depth: Depth) -> (TcpListener, Target) {
    let (socket, target) = closed_port(depth);
    (socket.listen(8).unwrap(), target)
}

#[test]
fn a_key_is_found_however_it_was_pasted() {
    for (line, count) in [
        (KEY.to_owned(), 1),
        (format!("  {KEY} root@build 1\r"), 1),
        (format!("[build]:2222 {}", KEY.replace(' ', "\t")), 1),
        (format!("{KEY} {KEY}"), 2),
        (format!("@revoked build {KEY}"), 0),
        (KEY[..KEY.len() - 4].to_owned(), 0),
        (KEY.replace("ssh-ed25519", "ssh-rsa"), 0),
    ] {
        let keys = HostKey::find_in(&line);
        let found = Vec::from_iter(keys.iter().map(|key| (key.to_string(), key.fingerprint())));
        assert_eq!(found, vec![(KEY.to_owned(), FINGERPRINT); count], "{line}");
    }
}

#[tokio::test]
async fn each_depth_needs_only_its_own_step() {
    let (socket, target) = closed_port(Depth::Port);
    let no_keys = Ok(Answer { address: [127, 0, 0, 1].into(), keys: Vec::new() });
    assert_eq!(Target { depth: Depth::Address, ..target.clone() }.probe(TIMEOUT, &[]).await, no_keys);
    assert_eq!(target.probe(TIMEOUT, &[]).await, Err(Error::Connect(io::ErrorKind::ConnectionRefused)));
    let _listener = socket.listen(8).unwrap();
    assert_eq!(target.probe(TIMEOUT, &[]).await, no_keys);
    let limit = Duration::from_millis(50);
    assert_eq!(Target { depth: Depth::Keys, ..target }.probe(limit, &[]).await, Err(Error::Silent(limit)));
}

#[tokio::test]
async fn a_host_that_shows_no_key_is_a_failure() {
    let garbage = [b"SSH-2.0-x\r\n".as_slice(), &[0xff; 64]].concat();
    for reply in [b"".as_slice(), b"HTTP/1.1 400 Bad Request\r\n\r\n", b"SSH-2.0-x\r\n", &garbage] {
        let (listener, target) = open_port(Depth::Keys);
        let host = async { listener.accept().await.unwrap().0.write_all(reply).await.unwrap() };
        let (answer, ()) = tokio::join!(target.probe(TIMEOUT, &[]), host);
        assert!(matches!(answer, Err(Error::Closed | Error::Handshake(_))), "{answer:?}");
    }
}

#[tokio::test]
async fn giving_up_on_a_stalled_host_closes_the_connection() {
    let (listener, target) = open_port(Depth::Keys);
    let stall = async {
        let (mut stream, _) = listener.accept().await.unwrap();
        stream.write_all(b"SSH-2.0-x\r\n").await.unwrap();
        // More than a version line, so the key exchange has begun.
        stream.read_exact(&mut [0; 256]).await.unwrap();
        stream
    };
    let mut stream = tokio::select! {
        answer = target.probe(TIMEOUT, &[]) => panic!("{answer:?}"),
        stream = stall => stream,
    };
    timeout(TIMEOUT, stream.read_to_end(&mut Vec::new())).await.unwrap().unwrap();
}

#[tokio::test]
async fn waiting_ends_with_an_answer_or_the_last_failure() {
    let (socket, target) = closed_port(Depth::Port);
    let scanner = Scanner::default();
    let mut patient = std::pin::pin!(scanner.wait_for(&target, TIMEOUT));
    tokio::select! {
        answer = &mut patient => panic!("{answer:?}"),
        answer = scanner.wait_for(&target, BETWEEN_TRIES / 2) => {
            assert_eq!(answer, Err(Error::Connect(io::ErrorKind::ConnectionRefused)));
        }
    }
    let _listener = socket.listen(8).unwrap();
    assert!(patient.await.is_ok());
}
