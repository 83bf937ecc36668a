//! Each timer of the manual, seen to fire through a real launcher on a paused clock.

mod backends;
mod backing;
mod changes;
mod queue;
mod rig;
mod spares;
