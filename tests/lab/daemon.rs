//! The binary in the place of Nodepool's programs: names, flags, the pid file, signals and log files.

mod package;
mod starved;

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getsid};
use serde_json::Value;
use tokio::process::Command;

use crate::harness::{Launcher, Site, TIMEOUT, until};
use crate::scheduling::config;

const DAEMON: [&str; 6] = ["-cnodepool.yaml", "-p", "pid", "-l", "~/logging.conf", "--no-web"];

/// With a configuration, and a logging file that sends INFO to `log`.
async fn site() -> Site {
    let site = Site::new().await;
    site.configure(&config("", "", ""));
    let logging = "[loggers]\nkeys=root,kazoo\n[handlers]\nkeys=file\n[logger_root]\nlevel=INFO\nhandlers=file\n\
                   [logger_kazoo]\nqualname=kazoo\n[handler_file]\nclass=FileHandler\n";
    site.write("logging.conf", &format!("{logging}args=('{}',)\n", site.path("log").display()));
    for name in ["slipway", "nodepool", "nodepool-launcher"] {
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_slipway"), site.path(name)).unwrap();
    }
    site
}

fn command(site: &Site, name: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(site.path(name));
    command
        .args(arguments)
        .envs(site.env.clone())
        .env("HOME", site.path(""))
        .env_remove("XDG_STATE_HOME")
        .current_dir(site.path(""));
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// Ends only once the output is closed, so a daemon that keeps hold of it fails the test.
async fn run(site: &Site, name: &str, arguments: &[&str]) -> (i32, String, String) {
    let output =
        tokio::time::timeout(TIMEOUT, command(site, name, arguments).output()).await.unwrap().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn read(site: &Site, file: &str) -> String {
    std::fs::read_to_string(site.path(file)).unwrap_or_default()
}

async fn wait_for_log(site: &Site, text: &str) {
    until(text, async || read(site, "log").contains(text)).await;
}

/// A detached daemon. A failing test kills it.
struct Daemon(Pid);

impl Daemon {
    async fn start(site: &Site) -> Self {
        let outcome = run(site, "nodepool-launcher", &DAEMON).await;
        assert_eq!(outcome.0, 0, "{outcome:?}");
        Self(Pid::from_raw(read(site, "pid").strip_suffix('\n').unwrap().parse().unwrap()))
    }

    async fn stop(self, site: &Site) {
        kill(self.0, Signal::SIGUSR1).unwrap();
        until("the pid file to go", async || !site.path("pid").exists()).await;
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = kill(self.0, Signal::SIGKILL);
        }
    }
}

#[tokio::test]
async fn the_daemon_detaches_serves_and_follows_a_rotated_log() {
    let site = site().await;
    // Above the kernel's highest pid.
    site.write("pid", "99999999\n");
    let daemon = Daemon::start(&site).await;
    assert_eq!(getsid(Some(daemon.0)), Ok(daemon.0));
    assert_eq!(std::fs::read_link(format!("/proc/{}/cwd", daemon.0)).unwrap().to_str(), Some("/"));
    wait_for_log(&site, "Registered pool").await;
    let log = read(&site, "log");
    assert!(log.contains("Ignored in the logging file: logger kazoo") && !log.contains("DEBUG"), "{log}");

    std::fs::rename(site.path("log"), site.path("log.1")).unwrap();
    kill(daemon.0, Signal::SIGUSR2).unwrap();
    wait_for_log(&site, "SIGUSR2").await;
    // The file was named relative to a directory that the daemon has left.
    site.configure(&config("", "priority: 7", ""));
    until("the reload", async || site.zuul.pools().await.iter().any(|pool| pool["priority"] == 7)).await;
    site.zuul.get(&["small"]).await;
    daemon.stop(&site).await;
    assert!(site.zuul.pools().await.is_empty());
}

#[tokio::test]
async fn the_daemon_rotates_by_size_and_by_time() {
    let site = site().await;
    let logging = "{version: 1, root: {level: INFO, handlers: [sized, timed]}, handlers: {
        sized: {class: logging.handlers.RotatingFileHandler, filename: log, maxBytes: 100, backupCount: 2},
        timed: {class: logging.handlers.TimedRotatingFileHandler, filename: daily, when: midnight, utc: true}}}";
    site.write("logging.yaml", logging);
    let last_written = "2020-04-05T12:00Z".parse::<jiff::Timestamp>().unwrap().into();
    std::fs::File::open(site.write("daily", "old\n")).unwrap().set_modified(last_written).unwrap();
    let launcher = site.spawn(&["launcher", "-f", "-cnodepool.yaml", "-llogging.yaml"]);
    site.zuul.get(&["small"]).await;
    launcher.stop().await;
    assert_eq!(read(&site, "daily.2020-04-05"), "old\n");
    let lines = ["log", "log.1", "log.2", "log.3"].map(|file| read(&site, file).lines().count());
    assert_eq!(lines, [1, 1, 1, 0]);
    assert!(read(&site, "daily").ends_with(&read(&site, "log")));
}

#[tokio::test]
async fn a_pid_file_that_names_a_running_process_is_left_alone() {
    let site = site().await;
    let ours = format!("{}\n", std::process::id());
    site.write("pid", &ours);
    let (code, _, errors) = run(&site, "nodepool-launcher", &DAEMON).await;
    assert!(code == 1 && errors.contains("is still running"), "{errors}");
    assert_eq!(read(&site, "pid"), ours);
}

#[tokio::test]
async fn a_daemon_that_cannot_start_says_why_on_the_terminal() {
    let site = site().await;
    let before = read(&site, "nodepool.yaml");
    for (last, cause) in [
        ("-cabsent.yaml", "absent.yaml: No such file"),
        ("-labsent.conf", "absent.conf: No such file"),
        ("-pabsent/pid", "absent/pid: No such file"),
        ("-pnodepool.yaml", "something other than a pid"),
    ] {
        let (code, _, errors) = run(&site, "nodepool-launcher", &[&DAEMON[..], &[last]].concat()).await;
        assert!(code == 1 && errors.contains(cause) && !site.path("pid").exists(), "{errors}");
    }
    assert_eq!(read(&site, "nodepool.yaml"), before);
}

#[tokio::test]
async fn under_a_supervisor_the_first_process_is_the_daemon() {
    let site = site().await;
    let (socket, _peer) = UnixStream::pair().unwrap();
    let mut child =
        command(&site, "nodepool-launcher", &DAEMON).stdin(OwnedFd::from(socket)).spawn().unwrap();
    wait_for_log(&site, "Registered pool").await;
    let daemon = Daemon(Pid::from_raw(read(&site, "pid").trim().parse().unwrap()));
    assert_eq!(u32::try_from(daemon.0.as_raw()).ok(), child.id());
    daemon.stop(&site).await;
    assert!(child.wait().await.unwrap().success());
}

#[tokio::test]
async fn in_the_foreground_there_is_no_pid_file_and_json_on_request() {
    let site = site().await;
    let arguments = ["-df", "--repl", "-c", "nodepool.yaml", "-p", "pid", "--log-format=json"];
    let launcher = Launcher::spawn(command(&site, "nodepool-launcher", &arguments), site.path("out"));
    let id = site.zuul.submit(&["small"]).await;
    site.zuul.take(&id).await;
    assert!(!site.path("pid").exists());
    launcher.stop().await;
    let entries: Vec<Value> =
        read(&site, "out").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(entries.iter().any(|entry| entry["request"] == id.as_str()), "{entries:?}");
}

#[tokio::test]
async fn each_name_has_argparses_habits() {
    let site = site().await;
    site.zuul.create("/nodepool", b"", zookeeper_client::CreateMode::Persistent).await;
    for name in ["nodepool", "nodepool-launcher"] {
        let (code, version, _) = run(&site, name, &["--vers"]).await;
        assert!(code == 0 && version.starts_with("Nodepool version: "), "{version}");
        let (code, help, _) = run(&site, name, &["-h"]).await;
        assert!(code == 0 && help.contains(&format!("Usage: {name} [OPTIONS]")), "{help}");
        let (code, output, errors) = run(&site, name, &["--bogus"]).await;
        assert!(code == 2 && output.is_empty() && errors.contains("--bogus"), "{errors}");
    }
    let (code, help, _) = run(&site, "nodepool", &["-c", "nodepool.yaml"]).await;
    assert!(code == 1 && help.contains("request-list"), "{help}");
    let arguments = ["-cabsent", "-c~/nodepool.yaml", "-labsent", "--debug", "list", "--det"];
    let (code, table, errors) = run(&site, "nodepool", &arguments).await;
    assert!(code == 0 && table.contains("Hold Job"), "{table}{errors}");

    let logging = "{version: 1, handlers: {out: {class: StreamHandler, stream: 'ext://sys.stdout'}}, \
                   root: {handlers: [out]}, loggers: {kazoo: {level: DEBUG}}}";
    site.write("console.yaml", logging);
    let outcome = run(&site, "nodepool", &["-cnodepool.yaml", "-lconsole.yaml", "list", "--json"]).await;
    assert_eq!(outcome, (0, "[]\n".to_owned(), "Ignored in the logging file: logger kazoo\n".to_owned()));
}

#[tokio::test]
async fn completions_and_the_man_page_cover_the_commands_options() {
    let site = site().await;
    for shell in ["bash", "zsh", "fish"] {
        let (code, script, _) = run(&site, "slipway", &["completions", shell]).await;
        assert!(code == 0 && script.contains("no-webapp"), "{script}");
    }
    let (code, page, _) = run(&site, "slipway", &["manpage"]).await;
    assert!(code == 0 && page.contains(".TH slipway 1") && page.contains(r"no\-webapp"), "{page}");
}

#[tokio::test]
async fn sighup_reloads_an_unchanged_file_and_sigint_unregisters() {
    let site = Site::new().await;
    let mut launcher = site.start(&crate::scheduling::config("", "", "")).await;
    launcher.signal("HUP");
    launcher.wait_for_log("Reloaded the configuration").await;
    launcher.signal("INT");
    assert_eq!(launcher.exit_code().await, Some(0));
    assert_eq!(site.zuul.pools().await.len(), 0);
}

#[tokio::test]
async fn a_reload_that_named_a_missing_certificate_takes_effect_when_it_arrives() {
    let site = Site::new().await;
    let launcher = site.start(&crate::scheduling::config("", "", "")).await;
    let (file, ca) =
        (std::fs::read_to_string(site.path("nodepool.yaml")).unwrap(), crate::harness::lab("ZK_CA"));
    site.write("nodepool.yaml", &file.replace(&ca, "late.pem"));
    launcher.wait_for_log("The old configuration stays in force").await;
    std::fs::copy(ca, site.path("late.pem")).unwrap();
    launcher.wait_for_log("Reloaded the configuration").await;
}
