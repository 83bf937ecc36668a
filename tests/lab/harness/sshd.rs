use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tempfile::TempDir;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::lab;

/// A real sshd with new keys, until it is dropped.
pub struct Sshd {
    pub port: u16,
    /// As node records have them, in the order of the types given.
    pub keys: Vec<String>,
    dir: TempDir,
}

impl Sshd {
    pub async fn start(key_types: &[&str]) -> Self {
        Self::start_with(key_types, "").await
    }

    /// `settings` are lines of `sshd_config`.
    pub async fn start_with(key_types: &[&str], settings: &str) -> Self {
        // Where the lab's own `down` finds it, should this process be killed.
        let sites = PathBuf::from(lab("SLIPWAY_LAB")).join("sites");
        std::fs::create_dir_all(&sites).unwrap();
        let dir = tempfile::Builder::new().prefix("sshd-").tempdir_in(sites).unwrap();
        let mut up = tokio::process::Command::from(script("up", dir.path()));
        let output = up.args(key_types).env("SSHD_SETTINGS", settings).output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let key = |key_type| {
            let line = std::fs::read_to_string(dir.path().join(format!("sshd/{key_type}.pub"))).unwrap();
            line.rsplit_once(' ').unwrap().0.to_owned()
        };
        let port = str::from_utf8(&output.stdout).unwrap().trim().parse().unwrap();
        Self { port, keys: key_types.iter().map(key).collect(), dir }
    }

    /// The directory of an `ssh` client.
    pub fn programs(&self) -> PathBuf {
        self.dir.path().join("sshd/bin")
    }

    /// Lets its own ed25519 host key log in, and gives that key's file.
    pub fn authorized_key(&self) -> PathBuf {
        let state = self.dir.path().join("sshd");
        std::fs::copy(state.join("ed25519.pub"), state.join("authorized_keys")).unwrap();
        state.join("ed25519")
    }

    /// A host of its own in front of this sshd.
    pub async fn host(&self) -> Host {
        Host::new(Mood::Like(self.port)).await
    }

    /// One port on all loopback addresses, and so on every instance of the lab's OpenStack.
    pub fn on_every_instance(&self) -> Host {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind_device(Some(b"lo")).unwrap();
        socket.bind(([0, 0, 0, 0], 0).into()).unwrap();
        Host::on(socket.listen(1024).unwrap(), Mood::Like(self.port))
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        let status = script("down", self.dir.path()).status().unwrap();
        assert!(status.success() || std::thread::panicking());
    }
}

fn script(action: &str, dir: &Path) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/lab/sshd/lab"));
    command.arg(action).arg(dir);
    command
}

/// What a [`Host`] does with a connection.
#[derive(Clone, Copy, PartialEq)]
pub enum Mood {
    /// Passes it to the sshd on this port.
    Like(u16),
    /// The same, after this time.
    Slow(u16, std::time::Duration),
    /// Says nothing until the mood changes.
    Silent,
    HangsUp,
}

/// A loopback port that can fall silent, fail, or come back with other keys.
pub struct Host {
    pub port: u16,
    mood: watch::Sender<Mood>,
    connections: Arc<AtomicUsize>,
    _listener: AbortOnDropHandle<()>,
}

impl Host {
    pub async fn new(mood: Mood) -> Self {
        Self::on(TcpListener::bind("127.0.0.1:0").await.unwrap(), mood)
    }

    fn on(listener: TcpListener, mood: Mood) -> Self {
        let port = listener.local_addr().unwrap().port();
        let (mood, moods) = watch::channel(mood);
        let connections = Arc::<AtomicUsize>::default();
        let counter = connections.clone();
        let accept = async move {
            loop {
                let (client, _) = listener.accept().await.unwrap();
                counter.fetch_add(1, Ordering::SeqCst);
                tokio::spawn(serve(client, moods.clone()));
            }
        };
        Self { port, mood, connections, _listener: AbortOnDropHandle::new(tokio::spawn(accept)) }
    }

    pub fn set(&self, mood: Mood) {
        self.mood.send_replace(mood);
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }
}

async fn serve(mut client: TcpStream, mut moods: watch::Receiver<Mood>) -> std::io::Result<()> {
    let mood = moods.wait_for(|mood| *mood != Mood::Silent).await.map(|mood| *mood);
    if let Ok(Mood::Slow(_, delay)) = mood {
        tokio::time::sleep(delay).await;
    }
    if let Ok(Mood::Like(port) | Mood::Slow(port, _)) = mood {
        copy_bidirectional(&mut client, &mut TcpStream::connect(("127.0.0.1", port)).await?).await?;
    }
    Ok(())
}
