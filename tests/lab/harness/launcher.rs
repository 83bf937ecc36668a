use std::fs::File;
use std::path::PathBuf;

use tokio::process::{Child, Command};

use super::{PATIENCE, eventually};

/// A running `slipway`. Dropping it is a SIGKILL. Its output is shown if the test fails.
pub struct Launcher {
    child: Child,
    log: PathBuf,
}

impl Launcher {
    pub fn spawn(mut command: Command, log: PathBuf) -> Self {
        let file = File::create(&log).unwrap();
        Self { child: command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap(), log }
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub fn lines_with(&self, text: &str) -> Vec<String> {
        self.log().lines().filter(|line| line.contains(text)).map(str::to_owned).collect()
    }

    /// Gives the first line that has `text`.
    pub async fn wait_for_log(&self, text: &str) -> String {
        self.wait_for_logs(text, 1).await.remove(0)
    }

    pub async fn wait_for_logs(&self, text: &str, count: usize) -> Vec<String> {
        let enough = async || Some(self.lines_with(text)).filter(|lines| lines.len() >= count);
        eventually(&format!("{count} of {text:?} in the log"), enough).await
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -s {name} {}", self.child.id().unwrap());
        assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        tokio::time::timeout(PATIENCE, self.child.wait())
            .await
            .expect("slipway does not exit")
            .unwrap()
            .code()
    }

    pub async fn stop(mut self) {
        self.signal("TERM");
        assert_eq!(self.exit_code().await, Some(0));
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- slipway's output ----\n{}", self.log());
        }
    }
}
