//! Figures over many values.

/// The least value that `share` of all do not pass. Reorders `values`. `None` if there are none.
pub fn percentile<T: Copy + Into<f64>>(values: &mut [T], share: f64) -> Option<f64> {
    let rank = ((values.len() as f64 * share).ceil() as usize).checked_sub(1)?;
    let (_, found, _) = values.select_nth_unstable_by(rank, |a, b| (*a).into().total_cmp(&(*b).into()));
    Some((*found).into())
}
