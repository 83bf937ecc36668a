//! From records in a mirror to stories and sums, through a real file and on a clock that the tests set.

mod file;
mod site;
mod stories;
mod usage;
