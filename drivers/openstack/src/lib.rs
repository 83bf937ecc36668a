//! The `openstack` driver: Nova servers and Zun capsules.
