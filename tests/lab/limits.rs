//! The limits in `doc/reliability.md`: input just inside works, and input far past is refused in plain words.
//!
//! The binary runs under caps on memory and processor time, so a limit that is missing kills it.

use std::path::Path;
use std::process::Stdio;

use serde_json::json;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;
use zookeeper_client::CreateMode;

use crate::harness::{Launcher, Site, TIMEOUT};
use crate::scheduling::config;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const CONFIG_MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";

fn capped(dir: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new("prlimit");
    command.args([&format!("--data={}", 512 * MIB), "--cpu=30", "--core=0", env!("CARGO_BIN_EXE_slipway")]);
    command.args(["-c", "nodepool.yaml"]).args(arguments).current_dir(dir);
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

struct Outcome {
    /// `None` after a signal.
    code: Option<i32>,
    said: String,
}

impl Outcome {
    async fn of(command: &mut Command) -> Self {
        let output = tokio::time::timeout(TIMEOUT, command.output()).await.expect("slipway hangs").unwrap();
        let said = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
        Self { code: output.status.code(), said }
    }

    #[track_caller]
    fn is(&self, code: i32, words: &str) {
        let Self { code: found, said } = self;
        assert!(
            *found == Some(code) && said.contains(words),
            "expected {words:?}, found {found:?}: {said:.2000}"
        );
    }

    #[track_caller]
    fn works(&self) {
        self.is(0, "");
    }

    #[track_caller]
    fn is_refused(&self, words: &str) {
        self.is(1, words);
    }
}

/// For commands that need no server.
struct Files(TempDir);

impl Files {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn with(&self, name: &str, text: impl AsRef<[u8]>) -> &Self {
        std::fs::write(self.0.path().join(name), text).unwrap();
        self
    }

    /// Each entry gives the keys of one label. The first is called `l0`.
    fn with_labels(&self, keys: &[String]) -> &Self {
        let names = each(keys.len(), |n| format!("{{name: l{n}}},"));
        let labels = each(keys.len(), |n| format!("{{name: l{n}, type: namespace, {}}},", keys[n]));
        let provider =
            format!("{{name: p, driver: kubernetes, context: c, pools: [{{name: ci, labels: [{labels}]}}]}}");
        self.with("nodepool.yaml", format!("labels: [{names}]\nproviders: [{provider}]\n"))
    }

    async fn run(&self, arguments: &[&str]) -> Outcome {
        Outcome::of(capped(self.0.path(), arguments).env("NODEPOOL_LONG", "x".repeat(100 * KIB))).await
    }

    async fn validate(&self) -> Outcome {
        self.run(&["config-validate"]).await
    }
}

fn each(count: usize, part: impl Fn(usize) -> String) -> String {
    (0..count).map(part).collect()
}

fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

/// A list whose last item, `*a{n}`, holds `seed` once for each way through the `n` levels of `copies`.
fn multiplied(seed: &str, copies: &[usize]) -> String {
    let level = |n: usize| format!(", &a{} [{}]", n + 1, format!("*a{n},").repeat(copies[n]));
    format!("[&a0 {seed}{}]", each(copies.len(), level))
}

#[tokio::test]
async fn a_configuration() {
    let files = Files::new();
    let validate =
        async |value: String| files.with("nodepool.yaml", format!("elements-dir: {value}")).validate().await;
    let merges = |levels| {
        let level = |n: usize| format!(", &a{} {{<<: [*a{n}, *a{n}]}}", n + 1);
        format!("[&a0 {{k: v}}{}]", each(levels, level))
    };
    let comment = |bytes| format!("x #{}", "x".repeat(bytes));
    let (long, variable) = ("x".repeat(32 * KIB), "%(NODEPOOL_LONG)");
    for (inside, past, words) in [
        (comment(8 * MIB - 20), comment(80 * MIB), "larger than 8 MiB"),
        (format!("x #{}", variable.repeat(81)), variable.repeat(100_000), "larger than 8 MiB"),
        (nested(63), nested(MIB), "more than 64 levels of nesting"),
        (multiplied("x", &[1; 62]), multiplied("x", &[1; 10_000]), "more than 64 levels of nesting"),
        (multiplied("x", &[998, 998]), multiplied("x", &[10; 30]), "more than 1000000 keys and values"),
        (merges(16), merges(60), "more than 1000000 keys and values"),
        (multiplied(&long, &[1020]), multiplied(&long, &[900, 900]), "more than 32 MiB of text"),
    ] {
        validate(inside).await.works();
        validate(past).await.is_refused(words);
    }
    files.run(&["-s", "/dev/zero", "resource-map"]).await.is_refused("larger than 8 MiB");
}

#[tokio::test]
async fn a_flood_of_faults_is_cut_short_and_hides_no_error() {
    let files = Files::new();
    let strays = each(20_000, |n| format!("key{n}: x%(NODEPOOL_UNSET)\n"));
    let outcome = files.with("nodepool.yaml", strays + "max-hold-age: soon").run(&["config-validate"]).await;
    outcome.is_refused("no more than 1000 of this kind are shown");
    outcome.is_refused("max-hold-age: expected a number");
    assert_eq!(outcome.said.matches("unknown key").count(), 1000);
    assert_eq!(outcome.said.matches("is not set").count(), 1000);
}

#[tokio::test]
async fn the_files_that_a_configuration_names() {
    let files = Files::new();
    files.with("empty", "").with("large", format!("{{#{}#}}", " ".repeat(4 * MIB - 4)));
    let validate = async |labels, file: &str, times| {
        let keys = format!("manifests: [{}]", format!("{file},").repeat(times));
        files.with_labels(&vec![keys; labels]).validate().await
    };
    validate(50, "empty", 200).await.works();
    validate(1, "empty", 20_000).await.is_refused("at most 200 manifests");
    validate(150, "empty", 200).await.is_refused("names files more than 10000 times");
    validate(1, "large", 16).await.works();
    validate(10, "large", 200).await.is_refused("come to more than 64 MiB");
    validate(1, "/dev/zero", 1).await.is_refused("larger than 8 MiB");
}

#[tokio::test]
async fn what_a_manifest_does() {
    const TOO_MUCH: &str = "the template does too much work, or makes too much text";
    const TOO_LARGE: &str = "the file renders to more than 1 MiB";
    let files = Files::new();
    files.with_labels(&["manifests: [m]".to_owned()]);
    let validate = async |body: &str| files.with("m", format!("{CONFIG_MAP}{body}")).validate().await;
    validate("a: {{ 'x' * 1048000 }}").await.works();
    validate("{% for a in range(50000) %}{% endfor %}").await.works();
    validate(&format!("a: {{{{ 1{} }}}}", " | abs".repeat(495))).await.works();
    validate(&format!("a: {{{{ {}1 }}}}", "not ".repeat(100))).await.works();
    validate(&format!("a: {{{{ [{}] | length }}}}", "{'a': 1 + 1},".repeat(2000))).await.works();
    let doubled = |step: &str| format!("{{% set a = 'x' %}}{}", format!("{{% set a = {step} %}}").repeat(60));
    for (body, words) in [
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", TOO_MUCH),
        ("{% set a = 'x' * 10**10 %}", TOO_MUCH),
        ("{% set a = ([1] * 10**8) | list %}", TOO_MUCH),
        ("{% set a = 'a\\nb' | indent(10**10) %}", TOO_MUCH),
        ("{% set a = '%9999999999s' | format('a') %}", TOO_MUCH),
        ("{% set a = [1] | batch(10**10, 0) %}", TOO_MUCH),
        ("{% set a = range(99999) | join('x' * 99999) %}", TOO_MUCH),
        (&doubled("a ~ a"), TOO_MUCH),
        (&doubled("a + a").replacen("'x'", "[1]", 1), "with + or chain at most 30 times"),
        (&doubled("a | chain(a)").replacen("'x'", "[1]", 1), "with + or chain at most 30 times"),
        (&format!("{{% with a = [1]{} %}}{{% endwith %}}", ", a = a + a".repeat(60)), "at most 30 times"),
        ("{% for a in [[1]] recursive %}{{ loop([a + a]) }}{% endfor %}", "a recursive loop"),
        (&format!("a: {{{{ 1{} }}}}", " | abs".repeat(30_000)), "at most 1000 filters"),
        (&format!("a: {{{{ 1{}", " ~ 1".repeat(30_000)), "at most 1000 filters"),
        (&format!("a: {{{{ {}1 }}}}", "not ".repeat(30_000)), "at most 1000 filters"),
        (&format!("{{% set a = 1 %}}{}", "{% set a = [a] %}".repeat(30_000)), "at most 1000 filters"),
        (&format!("{{% if false %}}{}{{% endif %}}", "{% elif false %}".repeat(30_000)), "at most 500 elifs"),
        ("{% set a = [1] | tojson(indent=10**10) %}", "an indent may be at most 16"),
        (
            "{% set n = namespace(a=[1]) %}{% for _ in range(60) %}{% set n.a = n.a + n.a %}{% endfor %}",
            "namespace",
        ),
        ("a: {{ [1] * 10**8 }}", TOO_LARGE),
        ("a: {{ ['x' * 900000] * 9999 }}", TOO_LARGE),
        ("{% set a = 'x' * 900000 %}{% for _ in range(9999) %}{{ a }}{% endfor %}", TOO_LARGE),
        (&(doubled("[a, a]") + "a: {{ a }}"), TOO_LARGE),
        (&(doubled("[a, a]") + "{% set a = a | tojson %}"), TOO_LARGE),
        (&(doubled("[a, a]") + "{% set a = a | string %}"), TOO_LARGE),
        (&(doubled("[[[a]]]") + "a: {{ a }}"), "more than 64 levels of nesting"),
        (&format!("a: {}", multiplied("x", &[10; 30])), "more than 1000000 keys and values"),
    ] {
        validate(body).await.is_refused(words);
    }
}

#[tokio::test]
async fn a_nodes_objects() {
    let files = Files::new();
    let object = |n: usize| CONFIG_MAP.replace(": a", &format!(": a{n}"));
    files.with_labels(&["manifests: [m]".to_owned()]);
    files.with("m", each(200, |n| object(n) + "---\n")).validate().await.works();
    files.with("m", each(10_000, |n| object(n) + "---\n")).validate().await.is_refused("at most 200 objects");

    let megabyte = multiplied(&"x".repeat(1000), &[1000]);
    (0..200).for_each(|n| _ = files.with(&format!("m{n}"), format!("{}a: {megabyte}", object(n))));
    let first = |count| [format!("manifests: [{}]", each(count, |n| format!("m{n},")))];
    files.with_labels(&first(4)).validate().await.works();
    files.with_labels(&first(200)).validate().await.is_refused("objects come to more than 4 MiB");
}

#[tokio::test]
async fn a_format_string() {
    let files = Files::new();
    files.with("request", "{id: '7', relative_priority: 10000000000}");
    let show = async |template: &str| {
        files.with_labels(&[format!("dynamic-labels: {{filled: '{template}'}}")]);
        // A fault shows in the first if no request could avoid it, and else in the second.
        let warnings = files.validate().await.said;
        let shown = files.run(&["resource-template", "l0", "--json", "--request", "request"]).await;
        Outcome { said: warnings + &shown.said, ..shown }
    };
    let widest = "{request.id:7<1024}";
    for inside in [widest.repeat(64), "{request.relative_priority:.1024f}".to_owned(), "x".repeat(4 * KIB)] {
        show(&inside).await.is(0, r#""filled":"#);
    }
    for (past, words) in [
        ("{request.id:10000000000}", "a width or precision may be at most 1024"),
        ("{request.relative_priority:.10000000000f}", "a width or precision may be at most 1024"),
        ("{request.id:{request.relative_priority}}", "a width or precision may be at most 1024"),
        (&widest.repeat(200), "the result is longer than 64 KiB"),
        (&widest.repeat(50_000), "the template is longer than 4 KiB"),
    ] {
        let outcome = show(past).await;
        outcome.is(0, words);
        assert!(!outcome.said.contains(r#""filled":"#), "{}", outcome.said);
    }
}

#[tokio::test]
async fn a_logging_file() {
    let files = Files::new();
    files.with_labels(&[String::new()]);
    let run = async |name, text: String| files.with(name, text).run(&["-l", name, "config-validate"]).await;
    let ini = |keys: &str, times| {
        format!("[loggers]\nlong={}\nkeys={}\n[logger_root]\n", ",".repeat(KIB), keys.repeat(times))
    };
    run("l.ini", ini("%(long)s", 64)).await.works();
    run("l.ini", ini("%(long)s", 900_000)).await.is_refused("[loggers] keys is longer than 64 KiB");
    run("l.ini", ini("%(long)s", 8000)).await.is_refused("[loggers] keys is longer than 64 KiB");
    run("l.ini", ini("root,", 1000)).await.works();
    run("l.ini", ini("root,", 10_000)).await.is_refused("more than 1000 names");
    run("l.yaml", multiplied("x", &[10; 30])).await.is_refused("more than 1000000 keys and values");
    files.run(&["-l", "/dev/zero", "config-validate"]).await.is_refused("larger than 8 MiB");
}

#[tokio::test]
async fn files_of_credentials() {
    let site = Site::new().await;
    let doctor = async |variable, text: String| {
        let file = site.write("credentials", &text);
        Outcome::of(capped(&site.path(""), &["doctor"]).envs(site.env.clone()).env(variable, file)).await
    };
    let bomb = format!("clouds: {}", multiplied("x", &[10; 30]));
    site.configure("providers: [{name: SITE, cloud: absent, pools: []}]");
    let clouds = "OS_CLIENT_CONFIG_FILE";
    // Many values at the end of a long path, and no such cloud: that is found only once the file is read.
    let path = format!("{{{}: ", "k".repeat(100)).repeat(50);
    let inside = format!("clouds: {{other: {path}{}{}}}", multiplied("x", &[200_000]), "}".repeat(50));
    doctor(clouds, inside).await.is_refused("absent");
    doctor(clouds, bomb.clone()).await.is_refused("more than 1000000 keys and values");
    doctor(clouds, " ".repeat(80 * MIB)).await.is_refused("larger than 8 MiB");

    site.configure(&config("", "", ""));
    site.write("secure.yaml", "zookeeper-tls: {ca: /dev/zero, cert: /dev/zero, key: /dev/zero}");
    let endless = Outcome::of(&mut capped(&site.path(""), &["-s", "secure.yaml", "list"])).await;
    endless.is_refused("zookeeper-tls.ca (/dev/zero): it is larger than 8 MiB");
    doctor("KUBECONFIG", bomb)
        .await
        .is_refused("credentials: line 1: the file has more than 1000000 keys and values");
    doctor("KUBECONFIG", format!("clouds: {}", nested(MIB))).await.is_refused("64 levels");
    doctor("KUBECONFIG", " ".repeat(80 * MIB)).await.is_refused("credentials: it is larger than 8 MiB");
}

async fn start(site: &Site) -> Launcher {
    site.configure(&config("", "", "max-servers: 1"));
    let mut command = capped(&site.path(""), &["launcher", "-d"]);
    command.envs(site.env.clone());
    let launcher = Launcher::spawn(command, site.path("log"));
    launcher.wait_for_log("Registered pool").await;
    launcher
}

#[tokio::test]
async fn requests_records_and_reloads_leave_the_launcher_running() {
    let site = Site::new().await;
    let (launcher, zuul) = (start(&site).await, &site.zuul);
    let reason = async |labels: &[&str], bytes| {
        let id = zuul.submit_with("200", labels, json!({"padding": "x".repeat(bytes)})).await;
        zuul.reasons_for_failing(&id).await.remove(0)
    };
    assert_eq!(reason(&["small"; 10_000], 0).await, "the request asks for more than 100 nodes");
    // It gets as far as the pool's limit.
    assert!(!reason(&["small"; 100], 0).await.contains("more than 100 nodes"));
    assert_eq!(reason(&["small"], 255 * KIB).await, "the request's record is larger than 128 KiB");

    let record = json!({"state": "used", "state_time": 1, "padding": "x".repeat(900 * KIB)}).to_string();
    let paths = ["/nodepool/requests/100-0000000099", "/nodepool/nodes/0000000099"];
    for path in paths {
        zuul.create(path, record.as_bytes(), CreateMode::Persistent).await;
        launcher.wait_for_log(&format!("{path}: it is larger than 256 KiB")).await;
    }
    site.write("nodepool.yaml", &multiplied("x", &[10; 30]));
    launcher.wait_for_log("more than 1000000 keys and values").await;

    let id = zuul.submit_with("200", &["small"], json!({"padding": "x".repeat(127 * KIB)})).await;
    assert_eq!(zuul.take(&id).await.request["padding"].as_str().unwrap().len(), 127 * KIB);
    for path in paths {
        assert_eq!(zuul.raw(path).await.unwrap().1.version, 0);
    }
    launcher.stop().await;
}

/// Sends `start` and then a gigabyte, or as much as the server takes. Gives what it answers.
async fn flood(address: &str, start: &str) -> String {
    let mut stream = TcpStream::connect(address).await.unwrap();
    let (mut reader, mut writer) = stream.split();
    let sending = async {
        writer.write_all(start.as_bytes()).await?;
        let chunk = vec![b'x'; MIB];
        for _ in 0..1024 {
            writer.write_all(&chunk).await?;
        }
        std::io::Result::Ok(())
    };
    let mut answer = Vec::new();
    let (sent, _) = tokio::join!(sending, reader.read_to_end(&mut answer));
    assert!(sent.is_err(), "the server took all of it");
    String::from_utf8(answer).unwrap()
}

#[tokio::test]
async fn http_requests() {
    let site = Site::new().await;
    let launcher = start(&site).await;
    let address = launcher.web_address().await;
    let padding = format!("X-Padding: {}\r\n", "x".repeat(63 * KIB));
    assert_eq!(launcher.get_with("/metrics", &padding).await.status, 200);
    let answer = flood(&address, "GET / HTTP/1.1\r\nX-Padding: ").await;
    assert!(answer.starts_with("HTTP/1.1 431 "), "{answer}");
    flood(&address, "POST /ready HTTP/1.1\r\nContent-Length: 10000000000\r\n\r\n").await;

    // These take every connection, and never finish their heads.
    let mut stalled = Vec::new();
    for _ in 0..256 {
        stalled.push(TcpStream::connect(&address).await.unwrap());
        stalled.last_mut().unwrap().write_all(b"GET / HTTP/1.1\r\nX-").await.unwrap();
    }
    let began = std::time::Instant::now();
    let served = async {
        assert_eq!(launcher.get("/metrics").await.status, 200);
        assert!(began.elapsed().as_secs() >= 1, "it was served while all connections were taken");
        for mut stream in stalled {
            let _ = stream.read_to_end(&mut Vec::new()).await;
        }
    };
    let within = std::time::Duration::from_secs(50);
    tokio::time::timeout(within, served).await.expect("a head may take for ever");
    launcher.stop().await;
}
