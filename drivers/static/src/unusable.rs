//! The error of a host that no job should get.

use slipway_driver::{Error, ErrorKind};

pub(crate) fn unusable_host(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::TryAgain, message)
}
