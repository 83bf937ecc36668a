//! Each timer of the manual, seen to fire through a real launcher on a paused clock, and the rules that rest on them.

mod backends;
mod backing;
mod changes;
mod no_room;
mod queue;
mod rig;
mod spares;
