//! Learns the SSH host keys of a host, or that its port is open.
