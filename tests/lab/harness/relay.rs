use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

/// A loopback TCP relay that a test can cut, without harming the other tests on the same server.
pub struct Relay {
    pub port: u16,
    open: watch::Sender<bool>,
    ignores_next: Arc<AtomicBool>,
    _listener: AbortOnDropHandle<()>,
}

impl Relay {
    pub async fn to(target_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let (open, is_open) = watch::channel(true);
        let ignores_next = Arc::new(AtomicBool::new(false));
        let (ignores, mut ignored) = (ignores_next.clone(), Vec::new());
        let accept = async move {
            loop {
                let (client, _) = listener.accept().await.unwrap();
                if ignores.swap(false, Ordering::Relaxed) {
                    ignored.push(client);
                } else {
                    tokio::spawn(relay(client, target_port, is_open.clone()));
                }
            }
        };
        Self { port, open, ignores_next, _listener: AbortOnDropHandle::new(tokio::spawn(accept)) }
    }

    /// Closes all connections, and each new one at once.
    pub fn cut(&self) {
        self.open.send_replace(false);
    }

    /// The next connection stays open, and gets no answer.
    pub fn ignore_the_next(&self) {
        self.ignores_next.store(true, Ordering::Relaxed);
    }

    pub fn mend(&self) {
        self.open.send_replace(true);
    }
}

async fn relay(
    mut client: TcpStream,
    target_port: u16,
    mut is_open: watch::Receiver<bool>,
) -> std::io::Result<()> {
    let copy = async {
        let mut server = TcpStream::connect(("127.0.0.1", target_port)).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        copy_bidirectional(&mut client, &mut server).await.map(drop)
    };
    tokio::select! {
        biased;
        _ = is_open.wait_for(|open| !open) => Ok(()),
        result = copy => result,
    }
}
