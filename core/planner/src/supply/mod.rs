//! Where a pool's nodes come from. Each kind of supply has a module, with the rules in which it differs.

mod backed;
mod eviction;
mod fixed;
mod launched;
pub mod matching;
mod rules;
pub mod slots;

pub use rules::Supply;

use crate::registry::LocalPool;

pub fn of<'a>(pool: LocalPool<'a>) -> &'a dyn Supply {
    match &pool.config.hosts {
        Some(hosts) => &**hosts,
        None if pool.config.backing.is_some() => &backed::Backed,
        None => &launched::Launched,
    }
}
