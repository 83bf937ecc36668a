//! Deterministic simulation: real launchers on a paused clock, an in-memory ZooKeeper, a scripted backend and a
//! scripted Zuul. Everything that happens follows from one seed. `doc/reliability.md` states the promises.

mod admin;
mod backend;
mod cloud;
mod disaster;
pub mod ensemble;
mod explain;
mod history;
mod host;
mod judge;
mod limits;
mod outages;
mod scans;
#[cfg(test)]
mod scripts;
mod site;
mod slots;
mod stage;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod timers;
mod tree;
mod zuul;

pub use history::{Outcome, run};
pub use stage::Sabotage;
