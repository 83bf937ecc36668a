//! Runs recorded demand through the real planner, on a simulated clock. `doc/replay.md` describes it for admins.
//!
//! The [`site`] is a launcher whose transactions go straight into its mirror. The [`run`] plays Zuul and the backends
//! around it, and the [`tally`] keeps the figures.

mod advice;
mod demand;
mod run;
mod site;
mod tally;

pub use advice::{Change, changes};
pub use demand::{Demand, Job, NodeUse};
pub use run::replay;
pub use tally::{Figures, Limit, Outcome, mean_and_p95};
