//! `./dev simulate`.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use clap::Parser;
use slipway_simulation::{Sabotage, run};

/// Runs histories, and prints the seed of each that breaks a promise
#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 10_000)]
    histories: u64,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Run this one history, and show all that happens in it
    #[arg(long, value_name = "SEED", conflicts_with_all = ["histories", "from"])]
    replay: Option<u64>,
    /// Take one of the launcher's safeguards away, to see the checks fail
    #[arg(long)]
    without: Option<Sabotage>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    if args.replay.is_some() {
        tracing_subscriber::fmt()
            .without_time()
            .with_target(false)
            .with_max_level(tracing::Level::DEBUG)
            .init();
    }
    let (first, count) = args.replay.map_or((args.from, args.histories), |seed| (seed, 1));
    let (taken, broken, totals) = (AtomicU64::new(0), AtomicU64::new(0), Mutex::new(BTreeMap::new()));
    let work = || {
        while let number = taken.fetch_add(1, Relaxed)
            && number < count
        {
            let seed = first.wrapping_add(number);
            let outcome = run(seed, args.without);
            if let Some(breach) = outcome.breach {
                broken.fetch_add(1, Relaxed);
                println!("Seed {seed}: {breach}");
            }
            if let Ok(mut totals) = totals.lock() {
                outcome
                    .counts
                    .into_iter()
                    .for_each(|(what, count)| *totals.entry(what).or_insert(0) += count);
            }
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));

    for (what, count) in totals.into_inner().unwrap_or_default() {
        println!("{count:>12}  {what}");
    }
    let broken = broken.into_inner();
    println!("{broken} of {count} histories broke a promise. To see one: ./dev simulate --replay SEED");
    ExitCode::from(u8::from(broken > 0))
}
