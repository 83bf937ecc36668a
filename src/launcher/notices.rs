//! Keeps what the launcher wants published up to date, without a write for every event.

use std::time::Duration;

use super::commit::json;
use crate::config::Config;
use crate::plan::{Own, Work, World};
use crate::store::{LARGEST_RECORD, Mirror};
use crate::time::Time;

const AT_MOST_EVERY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Notices {
    current: bool,
    written: Time,
    warned: bool,
}

impl Notices {
    pub fn outdate(&mut self) {
        self.current = false;
    }

    /// Returns when to call again.
    pub fn refresh(&mut self, config: &Config, mirror: &Mirror, own: &mut Own, now: Time) -> Option<Time> {
        let is_launching = |work: &Work| matches!(work, Work::Launching { .. } | Work::LaunchFailed { .. });
        own.reasons.retain(|node, _| own.work.get(node).is_some_and(is_launching));
        if !self.current && (self.written + AT_MOST_EVERY <= now || now < self.written) {
            let bulletins = World { config, mirror, own, now }.bulletins();
            own.bulletins =
                bulletins.iter().map(|(znode, bulletin)| (znode.clone(), json(bulletin))).collect();
            let oversized = own.bulletins.extract_if(.., |_, bytes| bytes.len() > LARGEST_RECORD).count();
            if oversized > 0 && !std::mem::replace(&mut self.warned, true) {
                tracing::warn!(
                    "A provider has too many labels, or the file too many tenants, for explain to cover"
                );
            }
            (self.current, self.written) = (true, now);
        }
        (!self.current).then_some(self.written + AT_MOST_EVERY)
    }
}
