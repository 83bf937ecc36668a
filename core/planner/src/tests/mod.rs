//! Each test sets a scene, plans once, and compares the plan as text.

mod backing;
mod changing;
mod checking;
mod choosing;
mod cleaning;
mod clouds;
mod launching;
mod no_room;
mod properties;
mod publishing;
mod quota;
mod reservations;
pub mod scene;
mod site;
mod slots;
mod spares;
mod waiting;
