//! The HTTP client for one cloud.

use bytes::Bytes;
use http::header::LOCATION;
use http::{Request, Response};
use slipway_http::Client;
use slipway_http::tls::{Identity, Pem, Trust};
use url::Url;

use crate::clouds::Connection;

const MAX_REDIRECTS: usize = 3;

/// Blocks, since it reads files.
pub(super) fn client(access: &Connection, max_idle: usize) -> Result<Client, String> {
    let trust = match &access.cacert {
        _ if !access.verify => Trust::anyone(),
        Some((key, path)) => Trust::system_and(key, path)?,
        None => Trust::system(),
    };
    let identity = access
        .key_pair
        .as_ref()
        .map(|(cert, key)| Identity::new(&Pem::read("cert", cert)?, &Pem::read("key", key)?));
    Client::new(&trust, identity.transpose()?.as_ref(), &access.proxies, max_idle)
}

/// Repeats a redirected call whole, as openstacksdk does. It carries a secret, so only on its host and never from TLS
/// to none.
pub(super) async fn exchange(
    client: &Client,
    request: http::request::Builder,
    body: Vec<u8>,
) -> Result<Response<Bytes>, String> {
    let mut request: Request<_> = request.body(body).map_err(|error| error.to_string())?;
    for _ in 0..MAX_REDIRECTS {
        let reply = client.fetch(request.clone()).await?;
        let Some(next) = redirect(&request.uri().to_string(), &reply).and_then(|it| it.as_str().parse().ok())
        else {
            return Ok(reply);
        };
        *request.uri_mut() = next;
    }
    client.fetch(request).await
}

fn redirect<T>(from: &str, reply: &Response<T>) -> Option<Url> {
    let location =
        reply.headers().get(LOCATION).filter(|_| matches!(reply.status().as_u16(), 301 | 302 | 307 | 308))?;
    let from = Url::parse(from).ok()?;
    from.join(location.to_str().ok()?)
        .ok()
        .filter(|to| to.host() == from.host() && [from.scheme(), "https"].contains(&to.scheme()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_follows_no_redirect_to_another_host_or_out_of_tls() {
        for (from, to, is_followed) in [
            ("http://id.test/v3", "https://id.test:5000/v3", true),
            ("https://id.test/v3", "/identity/v3", true),
            ("https://id.test/v3", "http://id.test/v3", false),
            ("https://id.test/v3", "https://other.test/v3", false),
        ] {
            let reply = Response::builder().status(301).header(LOCATION, to).body(()).unwrap();
            assert_eq!(redirect(from, &reply).is_some(), is_followed, "{from} to {to}");
        }
    }
}
