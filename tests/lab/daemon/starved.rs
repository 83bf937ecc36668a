//! A daemon whose surroundings give it too little.

use std::process::Stdio;

use futures::future::join_all;
use tokio::net::TcpStream;
use tokio::process::Command;

use crate::harness::{Launcher, Site, TIMEOUT, until};
use crate::scheduling::config;

#[tokio::test]
async fn a_log_that_nobody_reads_stops_neither_requests_nor_the_exit() {
    let site = Site::new().await;
    site.configure(&config("", "", ""));
    let mut child =
        site.command(&["launcher", "-f", "-c", "nodepool.yaml"]).stdout(Stdio::piped()).spawn().unwrap();
    until("its pool", async || !site.zuul.pools().await.is_empty()).await;
    // Each is logged with its label, and together they fill the pipe.
    let label = "x".repeat(1000);
    for request in join_all([(); 200].map(async |()| site.zuul.submit(&[&label]).await)).await {
        site.zuul.wait_for(&request, "failed").await;
    }
    site.zuul.get(&["small"]).await;
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill {}", child.id().unwrap())])
            .status()
            .await
            .unwrap()
            .success()
    );
    assert!(tokio::time::timeout(TIMEOUT, child.wait()).await.unwrap().unwrap().success());
}

#[tokio::test]
async fn idle_web_clients_leave_files_for_the_backend() {
    let site = Site::new().await;
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"ulimit -n 256 && exec "$0" launcher -f -c "$1""#, env!("CARGO_BIN_EXE_slipway")]);
    limited.arg(site.configure(&config("", "", ""))).envs(site.env.clone()).kill_on_drop(true);
    let launcher = Launcher::spawn(limited, site.path("log"));
    let address = launcher.web_address().await;
    launcher.wait_for_log("is up").await;
    let _idle = join_all([(); 300].map(async |()| TcpStream::connect(&address).await.unwrap())).await;
    site.zuul.get(&["small", "small", "small"]).await;
    assert_eq!(launcher.lines_with("Too many open files"), [""; 0]);
}
