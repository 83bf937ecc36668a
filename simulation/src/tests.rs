use crate::run;

const SEEDS: u64 = 250;

#[test]
fn a_fixed_set_of_histories_keeps_all_promises() {
    let every_other = |first| {
        std::thread::spawn(move || {
            Vec::from_iter((first..SEEDS).step_by(2).map(|seed| (seed, run(seed, None))))
        })
    };
    let outcomes = Vec::from_iter([0, 1].map(every_other).into_iter().flat_map(|half| half.join().unwrap()));
    let breaches =
        outcomes.iter().filter_map(|(seed, it)| Some(format!("seed {seed}: {}", it.breach.as_ref()?)));
    assert_eq!(Vec::from_iter(breaches), [""; 0], "to see one: ./dev simulate --replay SEED");
    for event in [
        "second sites",
        "names that were taken",
        "wiped trees",
        "restored trees",
        "planted leaks",
        "compared explanations",
        "long outages",
        "runs of 5xx",
        "runs of stuck deletions",
        "silent watches",
        "short drains",
        "changed labels",
        "jobs on backing nodes",
        "failed scans",
    ] {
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
