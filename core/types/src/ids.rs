//! Names and ids. They are shared strings, because the core's indexes copy them often.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use slipway_yaml::{Field, FromYaml};

/// A name without a type of its own, such as that of a host, an image or a znode.
pub type Name = Arc<str>;

macro_rules! id {
    ($(#[$doc:meta])* $id:ident) => {
        $(#[$doc])*
        #[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $id(Name);

        impl $id {
            /// The text, where coercion does not supply it.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $id {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $id {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl From<Name> for $id {
            fn from(name: Name) -> Self {
                Self(name)
            }
        }

        impl Deref for $id {
            type Target = str;
            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $id {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl fmt::Debug for $id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromYaml for $id {
            fn expected() -> String {
                Name::expected()
            }

            fn schema() -> serde_json::Value {
                Name::schema()
            }

            fn from_yaml(field: &Field) -> Option<Self> {
                Name::from_yaml(field).map(Self)
            }
        }
    };
}

id! {
    /// A provider's name in the configuration.
    ProviderName
}

id! {
    /// A pool's name within its provider.
    PoolName
}

id! {
    /// A label's name. A job asks for its nodes by these.
    LabelName
}

id! {
    /// The name of a Zuul tenant.
    TenantName
}

id! {
    /// The name of an availability zone.
    ZoneName
}

id! {
    /// One launcher's run of one pool, as the registry and `declined_by` name it.
    PoolId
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

id! {
    /// A digest of the settings that shape a label's nodes.
    Recipe
}

impl NodeId {
    /// The number that ZooKeeper issued. `None` if the id, which may come from a backend's label, is not all digits.
    pub fn sequence(&self) -> Option<u64> {
        Some(self.as_str()).filter(|id| id.bytes().all(|byte| byte.is_ascii_digit()))?.parse().ok()
    }

    /// The id with the leading zeros that an admin has left out.
    pub fn padded(&self) -> Self {
        self.sequence().map_or_else(|| self.clone(), |number| format!("{number:010}").into())
    }
}

impl RequestId {
    /// The sequence number, or 0 if there is none.
    pub fn number(&self) -> usize {
        self.0.rsplit('-').next().and_then(|number| number.parse().ok()).unwrap_or_default()
    }
}

/// A backend's id of a resource. It is text for most, and an object for Nodepool's `aws` driver.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ExternalId(pub serde_json::Value);

impl ExternalId {
    /// The id, if it is text.
    pub fn as_str(&self) -> Option<&str> {
        self.0.as_str()
    }
}

impl From<String> for ExternalId {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl From<&str> for ExternalId {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

/// Text is shown without quotes, and anything else as JSON.
impl fmt::Display for ExternalId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_str() {
            Some(text) => f.pad(text),
            None => self.0.fmt(f),
        }
    }
}
