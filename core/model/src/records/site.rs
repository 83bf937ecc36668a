//! The identity of one ZooKeeper tree.

use serde::{Deserialize, Serialize};
use slipway_types::SiteId;

use super::{Node, Record};
use crate::Document;
use crate::time::Time;

/// A restore is noticed unless launchers connect more often than this before its provider's first audit.
const MAX_BASELINES: usize = 32;

/// The record at `/slipway/v1/site/id`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    /// Stamped on every resource. A restored tree gets a new one: it cannot tell a leak from a node that it has
    /// forgotten, and the tree that it was copied from may still be running.
    pub id: SiteId,
    /// When a launcher found that the tree had gone back in time.
    pub restored: Option<Time>,
    /// The chroot under which the id was made. A tree that is found under another is a copy.
    #[serde(default)]
    pub chroot: Option<String>,
    /// When a launcher found that the tree is a copy. It then counts as restored too.
    #[serde(default)]
    pub copied: Option<Time>,
    /// The last connects of launchers, the oldest first.
    #[serde(default)]
    pub baselines: Vec<Baseline>,
}

/// How far node ids had got when a launcher connected, before it made any node. A restored tree issues ids a second
/// time, so its later counts no longer show what it has forgotten.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Baseline {
    /// The number of the next node id.
    pub next_node: u64,
    /// The time of the connect.
    pub at: Time,
}

/// Why a tree needs a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SiteOrigin {
    /// It has none.
    New,
    /// It has gone back in time.
    Restored,
    /// It has been copied from another chroot.
    Copied,
}

impl Site {
    /// A new id, in place of that of `before`, for the tree under the chroot `root`.
    pub fn new(random: uuid::Uuid, origin: SiteOrigin, before: Option<&Self>, root: &str, now: Time) -> Self {
        Self {
            baselines: Vec::new(),
            id: random.simple().to_string().into(),
            restored: (origin != SiteOrigin::New).then_some(now),
            chroot: Some(root.to_owned()),
            copied: if origin == SiteOrigin::Copied {
                Some(now)
            } else {
                before.and_then(|site| site.copied)
            },
        }
    }

    /// The record with one more baseline. `None` if it has one that is as recent.
    pub fn with_baseline(&self, new: Baseline) -> Option<Self> {
        if self.baselines.last().copied().unwrap_or_default().at >= new.at {
            return None;
        }
        let mut baselines =
            Vec::from_iter(self.baselines.iter().copied().filter(|it| it.next_node != new.next_node));
        baselines.push(new);
        baselines.drain(..baselines.len().saturating_sub(MAX_BASELINES));
        Some(Self { baselines, ..self.clone() })
    }

    /// Whether the id belongs to the tree under another chroot than `root`.
    pub fn is_copy(&self, root: &str) -> bool {
        self.chroot.as_ref().is_some_and(|chroot| chroot != root)
    }

    /// Whether the node's record was copied from another tree, whose jobs may be using its resources.
    pub fn has_copied(&self, node: &Node) -> bool {
        self.predates(node, self.copied)
    }

    /// Whether the node dates from before a restore, so that a job may have used it without its record showing that.
    /// A slot on a fixed host is shared anyway.
    pub fn distrusts(&self, node: &Node) -> bool {
        self.predates(node, self.restored)
    }

    fn predates(&self, node: &Node, time: Option<Time>) -> bool {
        let is_older = |time| node.created.is_none_or(|created| created <= time);
        time.is_some_and(is_older) && node.site.as_ref() != Some(&self.id) && node.host.is_none()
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
