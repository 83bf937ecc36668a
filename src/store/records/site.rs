//! The identity of one ZooKeeper tree.

use serde::{Deserialize, Serialize};
use slipway_driver::SiteId;

use super::{Node, Record};
use crate::store::Document;
use crate::time::Time;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    /// Stamped on every resource. A restored tree gets a new one: it cannot tell a leak from a node that it has
    /// forgotten, and the tree that it was copied from may still be running.
    pub id: SiteId,
    /// When a launcher found that the tree had gone back in time.
    pub restored: Option<Time>,
}

impl Site {
    pub fn new(random: uuid::Uuid, restored: Option<Time>) -> Self {
        Self { id: random.simple().to_string().as_str().into(), restored }
    }

    /// Whether the node dates from before a restore, so that a job may have used it without its record showing that.
    /// A slot on a fixed host is shared anyway.
    pub fn distrusts(&self, node: &Node) -> bool {
        let is_older = |restored| node.created.is_none_or(|created| created <= restored);
        self.restored.is_some_and(is_older) && node.site.as_ref() != Some(&self.id) && node.host.is_none()
    }
}

impl Record for Site {
    fn parse(_name: &str, document: Document) -> Result<Self, String> {
        document.view().and_then(|site: Self| match site.id.as_str() {
            "" => Err("its id is empty".to_owned()),
            _ => Ok(site),
        })
    }
}
