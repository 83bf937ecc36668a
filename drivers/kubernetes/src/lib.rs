//! The kubernetes driver.
