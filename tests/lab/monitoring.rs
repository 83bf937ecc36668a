//! `/ready`, `/health`, `/metrics` and statsd.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};

use crate::harness::{Site, TIMEOUT, eventually, until};
use crate::scheduling::config;
use crate::sessions::site_behind_relay;

#[tokio::test]
async fn health_fails_while_zookeeper_is_lost_or_a_reload_is_refused_and_ready_does_not() {
    let (site, relay) = site_behind_relay().await;
    relay.cut();
    site.configure(&config("", "", ""));
    let launcher = site.spawn(&["launcher", "-f", "-c", "nodepool.yaml"]);
    let health = async |status, words: &str| {
        let wanted = async || {
            Some(launcher.get("/health").await).filter(|it| it.status == status && it.body.contains(words))
        };
        serde_json::from_str::<Value>(&eventually(words, wanted).await.body).unwrap()
    };
    health(503, "ZooKeeper is out of reach: 127.0.0.1").await;
    assert_eq!(launcher.get("/ready").await.status, 503);

    relay.mend();
    let well =
        json!({"ok": true, "problems": [], "providers": {&site.name: {"state": "up"}}, "breakers": []});
    assert_eq!(health(200, "\"up\"").await, well);
    site.configure(&config("max-hold-age: soon", "", ""));
    health(503, "the configuration on disk is not in force: nodepool.yaml:5").await;
    site.configure(&config("", "context: nowhere", ""));
    let down = health(200, "\"down\"").await;
    assert_eq!(down["providers"][&site.name]["reason"], Value::Null);
    site.configure(&config("webapp: {details: true}", "context: nowhere", ""));
    health(200, "nowhere").await;

    relay.cut();
    health(503, "ZooKeeper is out of reach").await;
    let status: Value = serde_json::from_str(&launcher.get("/status.json").await.body).unwrap();
    assert_eq!(status.get("fleet"), Some(&Value::Null));
    assert!(status["problems"][0].as_str().unwrap().starts_with("ZooKeeper is out of reach"), "{status}");
    assert_eq!(launcher.get("/explain.json?id=200-1").await.status, 503);
    let ready = launcher.get("/ready").await;
    assert_eq!((ready.status, &*ready.body), (200, "OK"));
}

#[tokio::test]
async fn metrics_show_the_queue_its_reasons_and_the_use_of_limits() {
    let site = Site::new().await;
    let tenant = "a \"quoted\"\\\nname";
    let tenants = format!("tenant-resource-limits: [{}]", json!({"tenant-name": tenant, "max-cores": 4}));
    let launcher = site.start(&config(&tenants, "", "max-servers: 3")).await;
    site.zuul.take(&site.zuul.submit_for(tenant, &["big"]).await).await;
    for _ in 0..3 {
        site.zuul.submit_for(tenant, &["small"]).await;
    }
    site.zuul.catch_up().await;
    // Zuul can see the answer before the launcher has had ZooKeeper's reply.
    launcher.wait_for_log("The request has failed").await;

    let (provider, tenant) = (format!("provider=\"{}\"", site.name), r#"tenant="a \"quoted\"\\\nname""#);
    let pool = format!("{provider},pool=\"{}\"", site.name);
    let expected = [
        "zookeeper_up 1.0".to_owned(),
        "queue_depth 3.0".to_owned(),
        "requests_waiting{reason=\"tenant-limit\"} 3.0".to_owned(),
        "request_seconds_count{result=\"fulfilled\"} 1".to_owned(),
        "request_seconds_count{result=\"failed\"} 1".to_owned(),
        format!("launch_seconds_count{{{pool},result=\"ready\"}} 1"),
        format!("nodes{{{pool},state=\"in-use\"}} 1.0"),
        format!("pool_used{{{pool},resource=\"instances\"}} 1.0"),
        format!("pool_limit{{{pool},resource=\"instances\"}} 3.0"),
        format!("tenant_used{{{tenant},resource=\"cores\"}} 4.0"),
        format!("tenant_limit{{{tenant},resource=\"cores\"}} 4.0"),
        format!("provider_up{{{provider}}} 1.0"),
        format!("backend_calls_total{{{provider},result=\"timeout\"}} 0"),
    ];
    let metrics = launcher.get("/metrics").await;
    for line in expected {
        assert!(
            metrics.body.lines().any(|it| it.strip_prefix("slipway_") == Some(&line)),
            "{line}\n{}",
            metrics.body
        );
    }
    assert!(!metrics.body.contains(&format!("{provider},result=\"ok\"}} 0")));
    assert!(!metrics.head.contains("access-control"), "{}", metrics.head);
}

struct Statsd {
    socket: UdpSocket,
    lines: BTreeSet<String>,
}

impl Statsd {
    /// For the launchers that the site starts from now on.
    async fn listen(site: &mut Site) -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        site.env.push(("STATSD_HOST".into(), "127.0.0.1".into()));
        site.env.push(("STATSD_PORT".into(), socket.local_addr().unwrap().port().to_string()));
        Self { socket, lines: BTreeSet::new() }
    }

    async fn wait_for(&mut self, line: &str) {
        let mut datagram = [0; 512];
        let wait = async {
            while !self.lines.contains(&format!("nodepool.{line}")) {
                let length = self.socket.recv(&mut datagram).await.unwrap();
                self.lines.extend(str::from_utf8(&datagram[..length]).unwrap().lines().map(str::to_owned));
            }
        };
        assert!(tokio::time::timeout(TIMEOUT, wait).await.is_ok(), "no {line} in {:#?}", self.lines);
    }
}

#[tokio::test]
async fn only_the_winner_of_the_election_sends_the_clusters_gauges() {
    let mut site = Site::new().await;
    let mut statsd = Statsd::listen(&mut site).await;
    let nodepool = site.zuul.lock("/nodepool/elections/stats").await;
    let tenants = "tenant-resource-limits: [{tenant-name: a.b, max-cores: 4}]";
    let _launcher = site.start(&config(tenants, "", "max-servers: 3")).await;
    let (_lease, name) = (site.zuul.get(&["small"]).await, &site.name);
    for line in ["launch.ready:1|c", "launch.requestor.zuul-1.ready:1|c", "tenant_limits.a_b.cores:4|g"] {
        statsd.wait_for(line).await;
    }
    statsd.wait_for(&format!("provider.{name}.max_servers:3|g")).await;
    assert!(
        !statsd.lines.iter().any(|line| line.contains("nodes.") || line.contains(":inf")),
        "{:#?}",
        statsd.lines
    );

    site.zuul.delete(&nodepool).await;
    site.zuul.submit(&["stuck"]).await;
    for line in
        ["nodes.in-use:1|g", "nodes.hold:0|g", "label.stuck.nodes.building:1|g", "label.big.nodes.ready:0|g"]
    {
        statsd.wait_for(line).await;
    }
    statsd.wait_for(&format!("provider.{name}.pool.{name}.addressable_requests:1|g")).await;
    assert_eq!(site.zuul.children("/nodepool/elections/stats").await.len(), 1);
}

#[tokio::test]
async fn a_winner_that_loses_its_session_steps_down_and_its_own_gauges_are_repeated() {
    let (mut site, relay) = site_behind_relay().await;
    let mut statsd = Statsd::listen(&mut site).await;
    let launcher = site.start(&config("zookeeper-timeout: 6", "", "max-servers: 1")).await;
    let (_lease, name) = (site.zuul.get(&["small"]).await, &site.name);
    // These two wait, and so change no node.
    site.zuul.submit(&["small"]).await;
    site.zuul.submit(&["small"]).await;
    statsd.wait_for(&format!("provider.{name}.pool.{name}.addressable_requests:2|g")).await;

    relay.cut();
    let election = "/nodepool/elections/stats";
    until("the session's end", async || site.zuul.children(election).await.is_empty()).await;
    site.zuul.lock(election).await;
    while statsd.socket.try_recv(&mut [0; 512]).is_ok() {}
    statsd.lines.clear();
    relay.mend();
    launcher.wait_for_logs("Registered pool", 2).await;
    // Gauges are sent in the order of their keys, so those of nodes would come first.
    statsd.wait_for(&format!("provider.{name}.max_servers:1|g")).await;
    assert!(!statsd.lines.iter().any(|line| line.contains("nodes.")), "{:#?}", statsd.lines);
}

#[tokio::test]
async fn a_port_in_use_stops_the_start_and_an_oversized_request_is_refused() {
    let site = Site::new().await;
    let launcher = site.start(&config("", "", "")).await;
    let address = launcher.web_address().await;
    let port = address.rsplit(':').next().unwrap();
    site.configure(&format!("webapp: {{listen_address: 127.0.0.1, port: {port}}}"));
    let (code, _, errors) = site.run(&["launcher", "-f"]).await;
    assert!(code == 1 && errors.contains(&format!("cannot listen on 127.0.0.1 port {port}")), "{errors}");

    let mut stream = TcpStream::connect(&address).await.unwrap();
    stream
        .write_all(format!("GET /ready HTTP/1.1\r\nx: {}", "x".repeat(64 * 1024)).as_bytes())
        .await
        .unwrap();
    let mut status = [0; 12];
    stream.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 431");
    until("an answer to others", async || launcher.get("/ready").await.status == 200).await;
}

#[tokio::test]
async fn a_fault_in_one_pool_at_start_costs_only_that_pool_and_shows_until_it_is_mended() {
    let site = Site::new().await;
    let file = |most| {
        let pool =
            |name, keys| format!("{{name: SITE-{name}, {keys} labels: [{{name: {name}, type: namespace}}]}}");
        let pools = [pool("a", String::new()), pool("b", format!("max-servers: {most},"))].join(", ");
        format!(
            "labels: [{{name: a}}, {{name: b}}]\nproviders: [{{name: SITE, driver: kubernetes, pools: [{pools}]}}]"
        )
    };
    let launcher = site.start(&file("4O")).await;
    site.zuul.get(&["a"]).await;
    launcher.wait_for_log("Starting without providers[0].pools[1] until").await;
    let health = launcher.get("/health").await;
    assert!(health.status == 503 && health.body.contains("pools[1].max-servers"), "{}", health.body);
    let (status, nodes, warning) = site.run(&["list"]).await;
    assert!(status == 0 && nodes.contains("in-use") && warning.contains("pools[1].max-servers"), "{warning}");
    site.configure(&file("40"));
    launcher.wait_for_logs("Registered pool", 2).await;
    site.zuul.get(&["b"]).await;
    assert_eq!(launcher.get("/health").await.status, 200);
}
