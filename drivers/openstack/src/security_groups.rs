//! A pool's `security-groups`, in Neutron's ids.

use serde::Deserialize;
use slipway_driver::{Error, ErrorKind, Result};

use crate::names;
use crate::replies::{list, or_default};
use crate::session::{Call, Service, Session};

#[derive(Deserialize)]
struct Group {
    id: String,
    #[serde(default, deserialize_with = "or_default")]
    name: String,
    tenant_id: Option<String>,
}

/// `wanted` are names or ids. As in Nova, a name means one of the project's own groups before any other.
pub async fn ids(session: &Session, wanted: &[String]) -> Result<Vec<String>> {
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let call = Call::get(Service::Network, &["security-groups"]);
    let groups: Vec<Group> = list(session, call, "security_groups").await?;
    let project = Some(session.project().await?);
    let id = |wanted: &String| {
        let matching = groups.iter().filter(|it| it.id == *wanted || it.name == *wanted);
        let (own, others): (Vec<_>, Vec<_>) = matching.partition(|it| it.tenant_id == project);
        let ids = if own.is_empty() { others } else { own }.into_iter().map(|it| &*it.id).collect();
        names::at_most_one("security group", wanted, ids)?.map(str::to_owned).ok_or_else(|| {
            let known = groups.iter().map(|it| &it.name);
            Error::new(ErrorKind::Never, names::unknown("security group", wanted, "the project", known))
        })
    };
    wanted.iter().map(id).collect()
}
