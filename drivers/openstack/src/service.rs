//! The services of a cloud that Slipway calls.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    Compute,
    Network,
    Image,
    Volume,
    Container,
}

impl Service {
    pub(crate) const ALL: [Self; 5] =
        [Self::Compute, Self::Network, Self::Image, Self::Volume, Self::Container];

    /// Its official type in a catalog, and then the older ones.
    pub(crate) fn types(self) -> &'static [&'static str] {
        match self {
            Self::Compute => &["compute"],
            Self::Network => &["network"],
            Self::Image => &["image"],
            Self::Volume => &["block-storage", "volumev3", "volumev2", "volume", "block-store"],
            Self::Container => &["container", "application-container"],
        }
    }

    /// The version of its API that we speak, as it stands in a URL.
    pub(crate) fn version(self) -> &'static str {
        match self {
            Self::Compute => "v2.1",
            Self::Network => "v2.0",
            Self::Image => "v2",
            Self::Volume => "v3",
            Self::Container => "v1",
        }
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Compute => "compute",
            Self::Network => "network",
            Self::Image => "image",
            Self::Volume => "volume",
            Self::Container => "container",
        })
    }
}
