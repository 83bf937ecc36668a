//! A panic costs one launch or one web request, or else the process. Any other task is one that the launcher
//! cannot do without, such as a watch or the ZooKeeper client, and its death would otherwise go unnoticed.

use std::panic::PanicHookInfo;
use std::thread;

use slipway_launcher::panics::is_contained;

/// Rust's own, for a panic in `main`.
const EXIT_STATUS: i32 = 101;

/// Call it on the thread that runs all tasks. Work on other threads is awaited, which brings its panics to light.
pub fn make_fatal() {
    let runtime = thread::current().id();
    std::panic::set_hook(Box::new(move |panic| {
        if thread::current().id() == runtime && !is_contained() {
            tracing::error!("Exiting after a bug in Slipway: {}", describe(panic));
            crate::observe::log::flush();
            std::process::exit(EXIT_STATUS);
        }
        tracing::error!("Carrying on after a bug in Slipway: {}", describe(panic));
    }));
}

/// Only a fixed message is shown, as a formatted one could quote a token.
fn describe(panic: &PanicHookInfo) -> String {
    let message = panic.payload().downcast_ref::<&str>().unwrap_or(&"a panic");
    panic.location().map_or_else(|| (*message).to_owned(), |place| format!("{message} at {place}"))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use slipway_launcher::panics::{contained, contained_now};
    use tracing::level_filters::LevelFilter;

    use super::*;
    use crate::observe::log::{self, Destination, Layout, Setup};

    const IN_CHILD: &str = "SLIPWAY_TEST_PANICS";

    /// The hook is the whole process's, so the test runs itself as a child.
    #[tokio::test]
    async fn only_a_panic_that_nothing_contains_ends_the_process() {
        if std::env::var_os(IN_CHILD).is_some() {
            log::start(Setup::plain(LevelFilter::INFO, Destination::Stderr), Layout::Text).unwrap();
            make_fatal();
            let token = String::from("s3cret");
            let launch = tokio::spawn(contained(async move { assert!(token.is_empty(), "{token}") }));
            assert_eq!(launch.await.unwrap(), None);
            assert_eq!(contained_now(|| panic!("a look")), None::<()>);
            assert!(tokio::task::spawn_blocking(|| panic!("a reload")).await.is_err());
            let _ = tokio::spawn(async { panic!("a watch") }).await;
            return;
        }
        let mut child = Command::new(std::env::current_exe().unwrap());
        let child = child.arg("panics::tests").env(IN_CHILD, "1").output().unwrap();
        let log = String::from_utf8(child.stderr).unwrap();
        let said =
            Vec::from_iter(log.lines().filter_map(|it| it.split_once("panics: ")?.1.split(" at ").next()));
        let expected = [
            "Carrying on after a bug in Slipway: a panic",
            "Carrying on after a bug in Slipway: a look",
            "Carrying on after a bug in Slipway: a reload",
            "Exiting after a bug in Slipway: a watch",
        ];
        assert_eq!((child.status.code(), said), (Some(EXIT_STATUS), expected.to_vec()));
    }
}
