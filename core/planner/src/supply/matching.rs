//! Giving each of a request's labels a node of its own, where a node may answer to several labels.

/// Chooses a different candidate for as many entries as can have one, preferring earlier candidates.
pub fn assign<T: Copy + Eq>(candidates: &[Vec<T>]) -> Vec<Option<T>> {
    let mut chosen = vec![None; candidates.len()];
    for entry in 0..candidates.len() {
        place(entry, candidates, &mut chosen, &mut vec![false; candidates.len()]);
    }
    chosen
}

/// Takes a free candidate, or else one whose holder can move on to another.
fn place<T: Copy + Eq>(
    entry: usize,
    candidates: &[Vec<T>],
    chosen: &mut [Option<T>],
    asked: &mut [bool],
) -> bool {
    asked[entry] = true;
    let mut own = candidates[entry].iter().copied();
    let found = own.clone().find(|candidate| !chosen.contains(&Some(*candidate))).or_else(|| {
        own.find(|candidate| {
            let holder = chosen.iter().position(|other| *other == Some(*candidate));
            holder.is_some_and(|holder| !asked[holder] && place(holder, candidates, chosen, asked))
        })
    });
    chosen[entry] = found.or(chosen[entry]);
    found.is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_earlier_entry_gives_way_only_if_it_has_to_and_can() {
        assert_eq!(assign(&[vec![1, 2], vec![1, 2]]), [Some(1), Some(2)]);
        assert_eq!(assign(&[vec![1, 2], vec![2, 3], vec![1]]), [Some(2), Some(3), Some(1)]);
        assert_eq!(assign(&[vec![1], vec![1], vec![2]]), [Some(1), None, Some(2)]);
    }
}
