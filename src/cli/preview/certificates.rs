//! `doctor`'s look at the certificates on both ends of the way to ZooKeeper.

use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use slipway_driver::Diagnosis;
use slipway_model::config::ZooKeeper;
use slipway_zookeeper::Credentials;

use super::date;

const NOTICE: SignedDuration = SignedDuration::from_hours(30 * 24);

pub async fn check(settings: &ZooKeeper) -> Vec<Diagnosis> {
    // Connecting reports files that are missing or unreadable.
    let Some(credentials) = settings.tls.as_ref().and_then(|tls| Credentials::load(tls).ok()) else {
        return Vec::new();
    };
    let now = Timestamp::now();
    let mut found = Vec::from_iter(
        credentials.expiries().map(|(key, end)| expiry(format!("zookeeper-tls.{key}"), end, now)),
    );
    let servers = settings.servers.iter().map(async |server| {
        let subject = format!("server {} port {}", server.host, server.port);
        match credentials.shake_hands(server, settings.timeout).await {
            Ok(greeting) => expiry(subject, greeting.expiry, now),
            Err(error) => {
                let fix = "check that the server runs, that this is its secureClientPort, and that both ends trust one CA";
                Diagnosis::fault(subject, format!("{error:#}"), fix)
            }
        }
    });
    found.extend(join_all(servers).await);
    found
}

fn expiry(subject: String, end: Option<Timestamp>, now: Timestamp) -> Diagnosis {
    let fix = "issue a new certificate and put it in this one's place";
    let Some(end) = end else {
        return Diagnosis::warning(subject, "the certificate's dates cannot be read", fix);
    };
    match end.duration_since(now) {
        left if left.is_negative() => {
            Diagnosis::fault(subject, format!("the certificate expired on {}", date(end)), fix)
        }
        left if left < NOTICE => {
            Diagnosis::warning(subject, format!("the certificate expires on {}", date(end)), fix)
        }
        _ => Diagnosis::ok(subject, format!("the certificate is valid until {}", date(end))),
    }
}

#[cfg(test)]
mod tests {
    use slipway_driver::Level;

    use super::*;

    #[test]
    fn a_certificate_is_warned_of_for_its_last_thirty_days() {
        let now = Timestamp::UNIX_EPOCH;
        let level =
            |days: i64| expiry(String::new(), Some(now + SignedDuration::from_hours(days * 24)), now).level;
        assert_eq!([-1, 0, 29, 30].map(level), [Level::Fault, Level::Warning, Level::Warning, Level::Ok]);
    }
}
