//! Names and ids. They are shared strings, because the core's indexes copy them often.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The name of a provider, pool, label, tenant or resource.
pub type Name = Arc<str>;

macro_rules! id {
    ($(#[$doc:meta])* $id:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $id(Name);

        impl $id {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $id {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl fmt::Display for $id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

id! {
    /// Ten digits, such as `0000000042`.
    NodeId
}

id! {
    /// A priority and a sequence number, such as `200-0000000042`.
    RequestId
}

id! {
    /// 32 random hexadecimal digits that tell one ZooKeeper tree from all others.
    SiteId
}

impl NodeId {
    /// The number that ZooKeeper issued. `None` if the id, which may come from a backend's label, is not all digits.
    pub fn sequence(&self) -> Option<u64> {
        Some(self.as_str()).filter(|id| id.bytes().all(|byte| byte.is_ascii_digit()))?.parse().ok()
    }
}

impl RequestId {
    /// The sequence number, or 0 if there is none.
    pub fn number(&self) -> usize {
        self.0.rsplit('-').next().and_then(|number| number.parse().ok()).unwrap_or_default()
    }
}
