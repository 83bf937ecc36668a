//! The file: sharing it, pruning it, and what may befall it.

use std::path::PathBuf;
use std::time::Duration;

use rusqlite::Connection;
use serde_json::{Value, json};
use slipway_model::config::Config;
use slipway_model::time::Time;

use super::site::*;
use crate::history::usage::By;
use crate::history::*;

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
