//! Deterministic simulation: real launchers on a paused clock, an in-memory ZooKeeper, a scripted backend and a
//! scripted Zuul. Everything that happens follows from one seed. `doc/reliability.md` states the promises.

mod backend;
mod disaster;
pub mod ensemble;
mod history;
mod host;
mod judge;
mod site;
mod stage;
#[cfg(test)]
mod tests;
mod zuul;

pub use history::{Outcome, run};
pub use stage::Sabotage;
