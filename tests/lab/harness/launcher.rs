use std::fs::File;
use std::path::PathBuf;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use super::{TIMEOUT, eventually};

/// A running `slipway`. Dropping it is a SIGKILL. Its output is shown if the test fails.
pub struct Launcher {
    child: Child,
    log: PathBuf,
}

#[derive(Debug)]
pub struct Page {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: String,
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

    pub async fn web_address(&self) -> String {
        self.wait_for_log("Listening on http://").await.rsplit('/').next().unwrap().to_owned()
    }

    pub async fn get(&self, path: &str) -> Page {
        self.get_with(path, "").await
    }

    /// `headers` are lines that each end in CRLF.
    pub async fn get_with(&self, path: &str, headers: &str) -> Page {
        let mut stream = TcpStream::connect(self.web_address().await).await.unwrap();
        stream.write_all(format!("GET {path} HTTP/1.0\r\n{headers}\r\n").as_bytes()).await.unwrap();
        let mut text = String::new();
        stream.read_to_string(&mut text).await.unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Page { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), body: body.to_owned() }
    }

    pub fn pid(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -s {name} {}", self.pid());
        assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        tokio::time::timeout(TIMEOUT, self.child.wait()).await.expect("slipway does not exit").unwrap().code()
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
