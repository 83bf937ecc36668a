//! One client's connection, and the bounds on it.

use std::convert::Infallible;
use std::time::Duration;

use futures::FutureExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use slipway_launcher::panics::contained;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

use super::{Reply, Request};

const MAX_HEAD_BYTES: usize = 64 * 1024;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(60);

/// One request for each connection, so that idle clients hold none.
pub(super) async fn converse<F: Future<Output = Reply>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(Request) -> F,
) {
    let service = service_fn(move |request| answer(request.into_parts().0).map(Ok::<_, Infallible>));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    let connection = http.keep_alive(false).serve_connection(TokioIo::new(stream), service);
    let _ = timeout(CONNECTION_TIMEOUT, contained(connection)).await;
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncWriteExt, duplex};
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_client_that_stops_writing_or_never_reads_is_cut_off() {
        for (sent, seconds) in [("GET / HTTP/1.1\r\nX-", 10), ("GET / HTTP/1.1\r\n\r\n", 60)] {
            let ((mut client, server), start) = (duplex(1024), Instant::now());
            client.write_all(sent.as_bytes()).await.unwrap();
            converse(server, |_| async { Reply::new(vec![0; 4096].into()) }).await;
            assert_eq!(start.elapsed().as_secs(), seconds);
        }
    }
}
