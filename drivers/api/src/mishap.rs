//! What can befall a node under its job.

use serde::{Deserialize, Serialize};

/// A node's end, or the end of a part of it, that its job did not ask for.
#[derive(Clone, Debug, PartialEq)]
pub struct Mishap {
    /// What kind it is.
    pub kind: MishapKind,
    /// The backend's words.
    pub detail: String,
}

/// The kinds of mishap. The history stores their names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MishapKind {
    /// The backend took its machine's room back.
    Evicted,
    /// It passed its limit on memory.
    OutOfMemory,
    /// Someone deleted its resource.
    Deleted,
    /// Its own process ended.
    Exited,
    /// Its job's executor went away without giving it back.
    Abandoned,
}
