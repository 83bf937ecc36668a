//! Reading what a cloud answers.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use slipway_driver::{Error, ErrorKind, Result};

use crate::session::{Call, Fault, Session};

pub fn parse<T: DeserializeOwned>(what: &str, value: &Value) -> Result<T> {
    T::deserialize(value)
        .map_err(|why| Error::new(ErrorKind::Outage, format!("cannot read the {what}: {why}")))
}

pub fn parse_each<T: DeserializeOwned>(what: &str, values: &[Value]) -> Result<Vec<T>> {
    values.iter().map(|value| parse(what, value)).collect()
}

/// All pages of a list.
pub async fn list<T: DeserializeOwned>(session: &Session, call: Call, key: &'static str) -> Result<Vec<T>> {
    parse_each(key, &session.pages(call, key).await.map_err(|fault| fault.during(format!("listing {key}")))?)
}

/// As [`list`], for a feature that a cloud may lack or keep to its admins.
pub async fn list_if_offered<T: DeserializeOwned>(
    session: &Session,
    call: Call,
    key: &'static str,
) -> Result<Vec<T>> {
    match session.pages(call, key).await {
        Err(fault) if matches!(fault.code(), Some(403 | 404 | 501)) => Ok(Vec::new()),
        pages => parse_each(key, &pages.map_err(|fault| fault.during(format!("listing {key}")))?),
    }
}

/// The reply. `None` for the service's own 404.
pub fn found<T>(reply: Result<T, Fault>) -> Result<Option<T>, Fault> {
    match reply {
        Err(fault) if fault.code() == Some(404) => Ok(None),
        reply => reply.map(Some),
    }
}

/// Reads a field that some clouds send as null.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}
