//! An API server that has just started denies everyone until it has read its roles.

use std::time::Duration;

use tokio::time::Instant;

use super::Fault;

/// The roles of a large cluster take seconds to read. A real denial is only found this much later.
const DOUBT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default)]
pub(super) enum Restart {
    #[default]
    Unseen,
    /// Nothing listened on the server's port. A load balancer would hide a server until it is ready.
    Down,
    BackSince(Instant),
}

impl Restart {
    /// Takes note of a call's outcome, and passes it on unless it is a denial that cannot be believed yet.
    pub(super) fn judge<T>(&mut self, outcome: Result<T, Fault>, now: Instant) -> Result<T, Fault> {
        *self = match (&outcome, *self) {
            (Err(Fault::Unreachable(cause)), _) if cause.contains("Connection refused") => Self::Down,
            (Ok(_) | Err(Fault::Refused { .. }), Self::Down) => Self::BackSince(now),
            (_, unchanged) => unchanged,
        };
        match (outcome, *self) {
            (Err(fault), Self::BackSince(back)) if fault.is_denied() && now < back + DOUBT => {
                Err(Fault::Unreachable(format!("the server has just started, and says: {fault}")))
            }
            (outcome, _) => outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use http::{HeaderMap, StatusCode};
    use slipway_driver::ErrorKind;

    use super::*;

    #[test]
    fn a_denial_is_doubted_only_just_after_the_server_was_down() {
        let (mut restart, start) = (Restart::default(), Instant::now());
        let mut kind_of = |fault: &Fault, second| {
            restart.judge::<()>(Err(fault.clone()), start + Duration::from_secs(second)).unwrap_err().kind()
        };
        let body = br#"{"kind": "Status", "message": "User \"launcher\" cannot get resource"}"#;
        let denial = Fault::refused(StatusCode::FORBIDDEN, &HeaderMap::new(), body);
        let down = Fault::unreachable(&std::io::Error::from_raw_os_error(111));
        assert_eq!(kind_of(&denial, 0), ErrorKind::Never);
        kind_of(&down, 1);
        let kinds = [60, 69, 70].map(|second| kind_of(&denial, second));
        assert_eq!(kinds, [ErrorKind::Outage, ErrorKind::Outage, ErrorKind::Never]);
    }
}
