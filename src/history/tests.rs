//! From records in a mirror to stories and sums, through a real file and on a clock that the tests set.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::Connection;
use serde_json::{Value, json};
use slipway_driver::{Mishap, MishapKind, NodeId, RequestId, Sample};
use slipway_launcher::{News, Recorder, Update};
use slipway_model::config::{Config, Server};
use slipway_model::time::Time;
use slipway_model::{Contender, Key, Mirror, ReadResult};
use slipway_planner::DeleteReason;
use slipway_planner::explain::{Search, Term};
use tempfile::TempDir;

use super::usage::By;
use super::*;

const HOUR: f64 = 3600.0;

/// A launcher that only watches. Times are seconds since 1970.
struct Site {
    dir: Arc<TempDir>,
    config: Config,
    mirror: Mirror,
    history: History,
    now: f64,
}

fn places(dir: &TempDir) -> Places {
    Places { of_unit: Some(dir.path().join("state")), of_user: None }
}

impl Site {
    fn new() -> Self {
        Self::in_directory(Arc::new(tempfile::tempdir().unwrap()), "/zuul")
    }

    fn in_directory(dir: Arc<TempDir>, chroot: &str) -> Self {
        let mut config = Config::default();
        (config.zookeeper.servers, config.zookeeper.chroot) =
            (vec![Server { host: "zk".into(), port: 2281 }], Some(chroot.into()));
        let mut mirror = Mirror::new(Contender::new(uuid::Uuid::new_v4()));
        mirror.set_synced_since(Some(Time::EPOCH));
        let history = History::start(places(&dir), Arc::new(Time::default)).unwrap();
        Self { dir, config, mirror, history, now: 0.0 }
    }

    fn path(&self) -> PathBuf {
        places(&self.dir).for_launcher(&self.config.history).unwrap()
    }

    fn pass(&mut self, news: Vec<News>) -> &mut Self {
        let (revisions, now) = (self.mirror.take_revisions(), Time::from_seconds(self.now));
        self.history.record(Update {
            config: &self.config,
            mirror: Some(&self.mirror),
            revisions: &revisions,
            news,
            now,
        });
        self
    }

    /// Lets time go by under the launcher's eyes.
    fn at(&mut self, time: f64) -> &mut Self {
        while self.pass(Vec::new()).now < time {
            self.now = time.min(self.now + 20.0);
        }
        self
    }

    /// Changes a record without a pass. Null removes it.
    fn store(&mut self, key: Key, mut record: Value, changes: Value) -> &mut Self {
        let data = changes.as_object().map_or(ReadResult::Missing, |changes| {
            record["state_time"] = self.now.into();
            record.as_object_mut().unwrap().extend(changes.clone());
            ReadResult::Data { bytes: record.to_string().into(), version: 0, ours: false }
        });
        self.mirror.enter(&key, &data, None, Time::from_seconds(self.now));
        self
    }

    fn request(&mut self, id: &str, changes: Value) -> &mut Self {
        let new = json!({
            "state": "requested", "created_time": self.now, "node_types": ["lint"], "tenant_name": "acme",
            "event_id": "5be1c0de", "requestor_data": {"job_name": "unit"},
        });
        let record = self.mirror.request(&id.into()).map_or(new, |it| it.document.view().unwrap());
        self.store(Key::from(&RequestId::from(id)), record, changes)
    }

    fn node(&mut self, id: &str, changes: Value) -> &mut Self {
        let new = json!({
            "state": "building", "created_time": self.now, "type": ["lint"], "provider": "p", "pool": "ci",
            "resources": {"cores": 2, "ram": 4096}, "connection_port": {"token": "s3cret"},
        });
        let record = self.mirror.node(&id.into()).map_or(new, |it| it.document.view().unwrap());
        self.store(Key::from(&NodeId::from(id)), record, changes)
    }

    /// As Nodepool and Zuul do it: the node is ready and in use 10 s from now.
    fn start_job(&mut self, number: u32, request: Value) -> &mut Self {
        let (id, node, ready) = (format!("200-{number}"), number.to_string(), self.now + 10.0);
        self.request(&id, request).request(&id, json!({"state": "pending"}));
        let tenant = self.mirror.request(&id.as_str().into()).unwrap().tenant.clone();
        self.node(&node, json!({"allocated_to": id, "tenant_name": tenant}))
            .at(ready)
            .node(&node, json!({"state": "ready"}));
        self.request(&id, json!({"state": "fulfilled", "nodes": [node]})).request(&id, Value::Null);
        self.node(&node, json!({"state": "in-use", "user_data": {"project_name": "web"}})).pass(Vec::new())
    }

    fn end_job(&mut self, node: &str) -> &mut Self {
        self.node(node, json!({"state": "used"})).node(node, json!({"state": "deleting"}));
        self.node(node, Value::Null).pass(Vec::new())
    }

    fn sample(&mut self, node: &str, cores: Option<f64>, ram: f64) -> &mut Self {
        self.history
            .add_samples([(node.into(), Sample { cores, ram: Some(ram), ..Sample::default() })].into());
        self
    }

    /// Stops the launcher. The next pass is that of a new one, at `time`.
    fn restart_at(&mut self, time: f64) -> &mut Self {
        self.history.close();
        self.history = History::start(places(&self.dir), Arc::new(Time::default)).unwrap();
        self.now = time;
        self
    }

    /// Waits until the file has all that has changed.
    fn flush(&mut self) -> &mut Self {
        self.history.pass_on(Time::from_seconds(self.now));
        while self.history.condition().unwritten > 0 {
            std::thread::sleep(Duration::from_millis(5));
        }
        self
    }

    fn read(&mut self) -> Reader {
        self.restart_at(self.now);
        Reader::open(&places(&self.dir), &self.config).unwrap()
    }

    fn node_story(&mut self, id: &str) -> Value {
        let reader = self.read();
        let row = reader.nodes(Filter::Id(id), Time::EPOCH, 0..1).unwrap().rows.remove(0);
        json!(reader.node_story(row, true, Time::from_seconds(self.now)).unwrap())
    }

    fn request_story(&mut self, id: &str) -> Value {
        let reader = self.read();
        let row = reader.requests(Filter::Id(id), Time::EPOCH, 0..1).unwrap().rows.remove(0);
        json!(reader.request_story(row, true).unwrap())
    }

    fn usage(&mut self, by: By, since: f64) -> Value {
        let now = Time::from_seconds(self.now);
        json!(self.read().usage(&[by], Time::from_seconds(since), now, now).unwrap())
    }
}

fn pick(object: &Value, keys: &str) -> Value {
    keys.split(' ').map(|key| object[key].clone()).collect()
}

#[test]
fn a_nodes_story_has_its_job_and_its_times_and_the_file_has_no_token() {
    let mut site = Site::new();
    site.at(100.0).start_job(1, json!({})).at(170.0).end_job("1");
    let keys =
        "job project tenant event fate was_spare wait_seconds boot_seconds idle_seconds run_seconds gaps";
    let expected = json!(["unit", "web", "acme", "5be1c0de", "used", false, 10.0, 10.0, 0.0, 60.0, []]);
    assert_eq!(pick(&site.node_story("1"), keys), expected);
    assert_eq!(
        pick(&site.request_story("200-1"), "answer project"),
        json!(["It was fulfilled by p/ci after 10.0 s", "web"])
    );

    assert!(!String::from_utf8_lossy(&std::fs::read(site.path()).unwrap()).contains("s3cret"));
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&site.path()), mode(site.path().parent().unwrap())), (0o600, 0o700));
}

#[test]
fn a_story_outlasts_a_restart_and_shows_the_gap() {
    let mut site = Site::new();
    site.start_job(1, json!({})).start_job(2, json!({})).request("200-3", json!({}));
    let mishap = Mishap { kind: MishapKind::Evicted, detail: "low on memory".into() };
    site.at(50.0).sample("1", Some(1.0), 100.0).pass(vec![News::Mishap { node: "1".into(), mishap }]);
    site.restart_at(500.0).node("2", Value::Null).request("200-3", Value::Null);
    site.at(510.0).sample("1", None, 300.0).end_job("1");

    let story = site.node_story("1");
    let expected = json!(["unit", "It was evicted under its job: low on memory", 10.0, 500.0, [{"from": 50.0, "to": 500.0}]]);
    assert_eq!(pick(&story, "job answer wait_seconds run_seconds gaps"), expected);
    assert_eq!(
        pick(&story, "cores ram"),
        json!([{"asked": 2.0, "mean": 1.0, "peak": 1.0}, {"asked": 4096.0, "mean": 200.0, "peak": 300.0}])
    );
    let lost = json!({"time": 50.0, "what": "Its job lost it, or a part of it: low on memory"});
    assert!(story["steps"].as_array().unwrap().contains(&lost), "{story}");
    let by_mishap = Filter::Term { term: &Term::new("evicted"), details: false };
    assert_eq!(site.read().nodes(by_mishap, Time::EPOCH, 0..9).unwrap().total, 1);
    assert_eq!(pick(&site.node_story("2"), "fate ended run_seconds"), json!(["used", 50.0, 30.0]));
    assert_eq!(site.request_story("200-3")["answer"], "It ended while no launcher was recording");
}

#[test]
fn a_launcher_that_stood_still_leaves_a_gap() {
    let mut site = Site::new();
    site.at(10.0).now = 100.0;
    assert_eq!(site.at(110.0).usage(By::Tenant, 0.0)["gaps"], json!([{"from": 10.0, "to": 100.0}]));
}

#[test]
fn a_request_that_zuul_deleted_before_it_was_read_is_fulfilled_if_its_node_is_used() {
    let mut site = Site::new();
    site.at(1.0)
        .request("200-1", json!({}))
        .request("200-2", json!({}))
        .node("1", json!({"state": "ready"}))
        .at(5.0);
    site.request("200-1", Value::Null).request("200-2", Value::Null).pass(Vec::new());
    site.node("1", json!({"state": "in-use", "allocated_to": "200-1"})).pass(Vec::new());
    assert_eq!(
        ["200-1", "200-2"].map(|id| site.request_story(id)["state"].clone()),
        ["fulfilled", "cancelled"]
    );
    assert_eq!(pick(&site.node_story("1"), "job was_spare wait_seconds"), json!(["unit", true, 4.0]));
}

#[test]
fn later_requests_like_a_waiting_one_have_its_reason() {
    let mut site = Site::new();
    site.at(1.0)
        .request("200-1", json!({}))
        .request("200-2", json!({}))
        .request("200-3", json!({"tenant_name": "other"}));
    site.pass(vec![News::Waits {
        request: "200-1".into(),
        kind: "tenant-limit",
        reason: "acme is full".into(),
    }])
    .at(9.0);
    ["200-1", "200-2", "200-3"]
        .iter()
        .for_each(|id| _ = site.request(id, json!({"state": "fulfilled"})).pass(Vec::new()));
    let kinds = ["200-1", "200-2", "200-3"].map(|id| site.request_story(id)["wait_kind"].clone());
    assert_eq!(json!(kinds), json!(["tenant-limit", "tenant-limit", null]));
}

#[test]
fn each_end_of_a_node_has_its_fate() {
    let mut site = Site::new();
    site.start_job(1, json!({}))
        .start_job(2, json!({}))
        .node("3", json!({"state": "ready"}))
        .node("4", json!({}));
    site.node("1", json!({"state": "hold"})).at(100.0).pass(vec![
        News::Deleting { node: "2".into(), reason: DeleteReason::Abandoned },
        News::Deleting { node: "3".into(), reason: DeleteReason::ReadyAge },
        News::LaunchFailed { node: "4".into(), error: "no such image".into() },
    ]);
    ["1", "2", "3", "4"].iter().for_each(|id| {
        _ = site.node(id, json!({"state": "deleting"})).node(id, Value::Null).pass(Vec::new())
    });
    assert_eq!(
        ["1", "2", "3", "4"].map(|id| site.node_story(id)["fate"].clone()),
        ["held", "abandoned", "unused", "never-ready"]
    );
    assert_eq!(site.node_story("4")["answer"], "It never became ready: no such image");
}

#[test]
fn a_node_that_another_request_takes_forgets_the_first_ones_job() {
    let mut site = Site::new();
    site.at(1.0)
        .request("200-1", json!({}))
        .node("1", json!({"allocated_to": "200-1"}))
        .at(2.0)
        .restart_at(3.0);
    site.request("200-2", json!({"requestor_data": null}))
        .node("1", json!({"allocated_to": "200-2"}))
        .pass(Vec::new());
    assert_eq!(pick(&site.node_story("1"), "request job"), json!(["200-2", null]));
}

#[test]
fn usage_counts_the_part_of_each_node_that_is_within_the_window() {
    let mut site = Site::new();
    site.start_job(1, json!({}))
        .at(HOUR - 10.0)
        .node("9", json!({"state": "ready"}))
        .start_job(2, json!({"tenant_name": "other"}));
    site.request("200-3", json!({"state": "failed", "node_types": ["lint", "lint", "typo"]}));
    site.at(1.5 * HOUR).node("2", json!({"state": "hold"})).at(2.0 * HOUR).end_job("1").at(3.0 * HOUR);

    let keys = "nodes node_hours core_hours ram_gib_hours held_hours wait_median_seconds failures";
    let report = site.usage(By::Tenant, HOUR);
    let rows = Vec::from_iter(
        report["rows"].as_array().unwrap().iter().map(|row| (row["tenant"].clone(), pick(row, keys))),
    );
    let acme = json!([1, 1.0, 2.0, 4.0, 0.0, null, 1]);
    assert_eq!(json!(rows), json!([["acme", acme], ["other", [1, 0.5, 1.0, 2.0, 1.5, 10.0, 0]]]));
    let labels = site.usage(By::Label, HOUR)["rows"].take();
    assert_eq!(
        pick(&labels[0], "label failures idle_hours spare_share cores_peak"),
        json!(["lint", 1, 2.0, 0.0, null])
    );
    assert_eq!(pick(&labels[1], "label failures nodes core_hours"), json!(["typo", 1, 0, null]));
    // Nothing is known of the time since the launcher stopped.
    site.now = 10.0 * HOUR;
    assert_eq!(site.usage(By::Label, HOUR)["rows"][0]["idle_hours"], 2.0);
}

#[test]
fn a_size_is_suggested_from_ten_sampled_jobs_on_and_never_below_what_was_too_little() {
    let mut site = Site::new();
    let mut suggestion_after = |numbers: std::ops::Range<u32>, kind: Option<MishapKind>| {
        for number in numbers {
            let node = number.to_string();
            site.start_job(number, json!({}));
            [0.2, 0.31, 0.1].iter().for_each(|cores| _ = site.sample(&node, Some(*cores), 400.0));
            let mishap = |kind| News::Mishap {
                node: node.as_str().into(),
                mishap: Mishap { kind, detail: String::new() },
            };
            site.pass(kind.map(mishap).into_iter().collect()).end_job(&node);
        }
        pick(&site.usage(By::Label, 0.0)["rows"][0], "cores_suggested ram_suggested")
    };
    assert_eq!(suggestion_after(0..9, None), json!([null, null]));
    assert_eq!(suggestion_after(9..10, None), json!([0.4, 512.0]));
    assert_eq!(suggestion_after(10..11, Some(MishapKind::OutOfMemory)), json!([0.4, 5120.0]));
}

#[test]
fn two_launchers_and_two_trees_share_a_file_and_count_nothing_twice() {
    let mut first = Site::new();
    let mut others = ["/zuul", "/staging"].map(|chroot| Site::in_directory(first.dir.clone(), chroot));
    first.start_job(1, json!({})).history.close();
    others[0].start_job(1, json!({})).history.close();
    others[1].start_job(1, json!({"tenant_name": "trial"})).history.close();
    let tenants = |site: &mut Site| {
        Value::from_iter(
            site.usage(By::Tenant, 0.0)["rows"].as_array().unwrap().iter().map(|it| pick(it, "tenant nodes")),
        )
    };
    assert_eq!((tenants(&mut first), tenants(&mut others[1])), (json!([["acme", 1]]), json!([["trial", 1]])));
}

#[test]
fn a_configuration_without_zookeeper_is_told_that_it_names_no_history() {
    let mut site = Site::new();
    site.start_job(1, json!({})).flush();
    let error = Reader::open(&places(&site.dir), &Config::default()).err().unwrap().to_string();
    assert!(error.contains("has no zookeeper-servers"), "{error}");
}

#[test]
fn a_search_takes_its_text_as_text_and_jobs_only_with_details() {
    let mut site = Site::new();
    site.start_job(1, json!({"requestor_data": {"job_name": "50%' OR 1"}}))
        .end_job("1")
        .start_job(2, json!({}))
        .end_job("2");
    site.request("200-0", json!({"state": "failed", "created_time": 0})).pass(Vec::new());
    let reader = site.read();
    let ids = |filter| {
        Vec::from_iter(
            reader.requests(filter, Time::EPOCH, 0..9).unwrap().rows.iter().map(|it| it.id.to_string()),
        )
        .join(" ")
    };
    let (term, search) = (
        Term::new("%' or"),
        Search { event: Some("5be1".into()), tenant: Some("acme".into()), ..Search::default() },
    );
    assert_eq!([true, false].map(|details| ids(Filter::Term { term: &term, details })), ["200-1", ""]);
    assert_eq!(ids(Filter::Search(&search)), "200-0 200-2 200-1");
}

#[test]
fn old_rows_go_by_age_and_by_size_and_leave_a_gap() {
    let mut site = Site::new();
    site.config.history.days = 1;
    site.start_job(1, json!({}))
        .end_job("1")
        .start_job(2, json!({}))
        .restart_at(48.0 * HOUR)
        .pass(Vec::new());
    let reader = site.read();
    assert_eq!(["1", "2"].map(|id| reader.nodes(Filter::Id(id), Time::EPOCH, 0..1).unwrap().total), [0, 1]);

    for number in 3..2500 {
        site.start_job(number, json!({"requestor_data": {"job_name": "x".repeat(256)}}))
            .end_job(&number.to_string());
    }
    drop((reader, site.read()));
    assert!(site.path().metadata().unwrap().len() > 1 << 20);
    site.config.history.max_size = 1;
    let report = site.pass(Vec::new()).usage(By::Tenant, 48.0 * HOUR + 1.0);
    assert!(site.path().metadata().unwrap().len() <= 1 << 20);
    assert!((500..2000).contains(&report["rows"][0]["nodes"].as_u64().unwrap()), "{report}");
    assert_eq!(report["gaps"][0]["from"], 48.0 * HOUR + 1.0);
    assert_eq!(site.node_story("2499")["fate"], "used");
}

#[test]
fn a_file_that_is_not_this_history_is_left_as_it_is() {
    let later = "CREATE TABLE a (b); PRAGMA application_id = 0x534C4950; PRAGMA user_version = 2";
    for (sql, why) in [
        (None, "file is not a database"),
        (Some("CREATE TABLE nodes (id)"), "it is another program's database"),
        (Some(later), "of version 2"),
    ] {
        let mut site = Site::new();
        site.config.history.path = Some(site.dir.path().join("mistake"));
        match sql {
            Some(sql) => Connection::open(site.path()).unwrap().execute_batch(sql).unwrap(),
            None => std::fs::write(site.path(), "providers: []\n".repeat(99)).unwrap(),
        }
        let state = |path: PathBuf| (path.metadata().unwrap().permissions(), std::fs::read(path).unwrap());
        let before = state(site.path());
        site.start_job(1, json!({})).history.close();
        assert!(site.history.condition().trouble.unwrap().contains(why), "{why}");
        assert!(state(site.path()) == before, "{why}");
    }
}

#[test]
fn a_damaged_file_is_set_aside_and_no_new_row_is_lost() {
    let mut site = Site::new();
    site.start_job(1, json!({})).end_job("1").restart_at(100.0);
    let mut bytes = std::fs::read(site.path()).unwrap();
    bytes[8192..].fill(0x55);
    std::fs::write(site.path(), &bytes).unwrap();
    assert_eq!(site.start_job(2, json!({})).node_story("2")["job"], "unit");
    let files = std::fs::read_dir(site.path().parent().unwrap()).unwrap().map(|file| file.unwrap().path());
    assert_eq!(files.filter(|file| std::fs::read(file).unwrap() == bytes).count(), 1);
}

#[test]
fn rows_wait_in_memory_while_the_file_refuses_them() {
    let mut site = Site::new();
    std::fs::write(site.dir.path().join("state"), "in the directory's place").unwrap();
    site.start_job(1, json!({})).end_job("1").mirror.set_synced_since(Some(Time::from_seconds(10.0)));
    site.pass(Vec::new());
    while site.history.condition().trouble.is_none() {
        std::thread::sleep(Duration::from_millis(5));
    }
    assert_eq!(site.history.condition().unwritten, 2);
    std::fs::remove_file(site.dir.path().join("state")).unwrap();
    assert_eq!(site.node_story("1")["fate"], "used");
}

#[test]
fn doctor_warns_of_a_path_that_cannot_be_the_history() {
    let mut site = Site::new();
    site.at(10.0).flush();
    assert_eq!(diagnose(&places(&site.dir), &site.config.history).level, slipway_driver::Level::Ok);
    site.config.history.path = Some(site.dir.path().to_owned());
    assert_eq!(diagnose(&places(&site.dir), &site.config.history).message, "it is not a file");
}

#[test]
fn a_file_that_is_moved_away_keeps_its_rows_and_the_next_admits_to_the_gap() {
    let mut site = Site::new();
    site.start_job(1, json!({})).at(100.0).flush();
    let archive = site.dir.path().join("archive");
    std::fs::rename(site.path(), &archive).unwrap();
    site.at(200.0).start_job(2, json!({})).flush().at(220.0);

    assert_eq!(pick(&site.node_story("1"), "job gaps"), json!(["unit", [{"from": 0.0, "to": 210.0}]]));
    site.config.history.path = Some(archive);
    assert_eq!(site.node_story("1")["gaps"], json!([{"from": 100.0, "to": 220.0}]));
}

#[test]
fn a_launcher_on_a_shared_file_takes_nothing_from_the_others() {
    let mut first = Site::new();
    first.at(1.0).request("200-1", json!({"state": "failed"})).pass(Vec::new()).restart_at(2.0);
    let [mut peer, mut staging] =
        ["/zuul", "/staging"].map(|chroot| Site::in_directory(first.dir.clone(), chroot));
    peer.at(1.0)
        .request("200-1", json!({}))
        .at(5.0)
        .request("200-1", Value::Null)
        .pass(Vec::new())
        .history
        .close();
    staging.config.history.days = 1;
    staging.pass(Vec::new()).restart_at(48.0 * HOUR).pass(Vec::new()).history.close();
    assert_eq!(pick(&first.request_story("200-1"), "state ended"), json!(["failed", 1.0]));
}
