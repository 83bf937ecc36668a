use crate::{Sabotage, run};

const SEEDS: u64 = 250;

#[test]
fn a_fixed_set_of_histories_keeps_all_promises() {
    let outcomes = Vec::from_iter((0..SEEDS).map(|seed| (seed, run(seed, None))));
    let breaches =
        outcomes.iter().filter_map(|(seed, it)| Some(format!("seed {seed}: {}", it.breach.as_ref()?)));
    assert_eq!(Vec::from_iter(breaches), [""; 0], "to see one: ./dev simulate --replay SEED");
    for event in ["second sites", "names that were taken", "wiped trees", "restored trees", "planted leaks"] {
        assert!(outcomes.iter().any(|(_, it)| it.counts.contains_key(event)), "no history has {event}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let fingerprints = || Vec::from_iter((0..20).map(|seed| run(seed, None).fingerprint));
    let first = fingerprints();
    assert_eq!(first, fingerprints());
    assert_ne!(first[0], first[1]);
}

/// Only one history in hundreds shows some of these, so the search begins where it last ended.
#[test]
fn the_loss_of_each_safeguard_is_caught() {
    for (sabotage, promise, first) in [
        (Sabotage::VersionCheck, "promise 1", 413),
        (Sabotage::LockCheck, "promise 1", 16),
        (Sabotage::QuotaReservation, "promise 2", 32),
        (Sabotage::StampCheck, "promise 1", 0),
        (Sabotage::RestoreCheck, "promise 4", 0),
    ] {
        let caught =
            |seed| run(seed, Some(sabotage)).breach.is_some_and(|breach| breach.starts_with(promise));
        assert!((first..3000).any(caught), "{sabotage:?} went unnoticed");
    }
}
