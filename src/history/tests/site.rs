//! A launcher that only watches a mirror, and writes a real file.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use slipway_driver::{NodeId, RequestId, Sample};
use slipway_launcher::{News, Recorder, Update};
use slipway_model::config::{Config, Server};
use slipway_model::time::Time;
use slipway_model::{Contender, Key, Mirror, ReadResult};
use tempfile::TempDir;

use crate::history::usage::By;
use crate::history::*;

pub const HOUR: f64 = 3600.0;

/// A launcher that only watches. Times are seconds since 1970.
pub struct Site {
    pub dir: Arc<TempDir>,
    pub config: Config,
    pub mirror: Mirror,
    pub history: History,
    pub now: f64,
}

pub fn places(dir: &TempDir) -> Places {
    Places { of_unit: Some(dir.path().join("state")), of_user: None }
}

impl Site {
    pub fn new() -> Self {
        Self::in_directory(Arc::new(tempfile::tempdir().unwrap()), "/zuul")
    }

    pub fn in_directory(dir: Arc<TempDir>, chroot: &str) -> Self {
        let mut config = Config::default();
        (config.zookeeper.servers, config.zookeeper.chroot) =
            (vec![Server { host: "zk".into(), port: 2281 }], Some(chroot.into()));
        let mut mirror = Mirror::new(Contender::new(uuid::Uuid::new_v4()));
        mirror.set_synced_since(Some(Time::EPOCH));
        let history = History::start(places(&dir), Arc::new(Time::default)).unwrap();
        Self { dir, config, mirror, history, now: 0.0 }
    }

    pub fn path(&self) -> PathBuf {
        places(&self.dir).for_launcher(&self.config.history).unwrap()
    }

    pub fn pass(&mut self, news: Vec<News>) -> &mut Self {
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
    pub fn at(&mut self, time: f64) -> &mut Self {
        while self.pass(Vec::new()).now < time {
            self.now = time.min(self.now + 20.0);
        }
        self
    }

    /// Changes a record without a pass. Null removes it.
    pub fn store(&mut self, key: Key, mut record: Value, changes: Value) -> &mut Self {
        let data = changes.as_object().map_or(ReadResult::Missing, |changes| {
            record["state_time"] = self.now.into();
            record.as_object_mut().unwrap().extend(changes.clone());
            ReadResult::Data { bytes: record.to_string().into(), version: 0, ours: false }
        });
        self.mirror.enter(&key, &data, None, Time::from_seconds(self.now));
        self
    }

    pub fn request(&mut self, id: &str, changes: Value) -> &mut Self {
        let new = json!({
            "state": "requested", "created_time": self.now, "node_types": ["lint"], "tenant_name": "acme",
            "event_id": "5be1c0de", "requestor_data": {"job_name": "unit"},
        });
        let record = self.mirror.request(&id.into()).map_or(new, |it| it.document.view().unwrap());
        self.store(Key::from(&RequestId::from(id)), record, changes)
    }

    pub fn node(&mut self, id: &str, changes: Value) -> &mut Self {
        let new = json!({
            "state": "building", "created_time": self.now, "type": ["lint"], "provider": "p", "pool": "ci",
            "resources": {"cores": 2, "ram": 4096}, "connection_port": {"token": "s3cret"},
        });
        let record = self.mirror.node(&id.into()).map_or(new, |it| it.document.view().unwrap());
        self.store(Key::from(&NodeId::from(id)), record, changes)
    }

    /// As Nodepool and Zuul do it: the node is ready and in use 10 s from now.
    pub fn start_job(&mut self, number: u32, request: Value) -> &mut Self {
        let (id, node, ready) = (format!("200-{number}"), number.to_string(), self.now + 10.0);
        self.request(&id, request).request(&id, json!({"state": "pending"}));
        let tenant = self.mirror.request(&id.as_str().into()).unwrap().tenant.clone();
        self.node(&node, json!({"allocated_to": id, "tenant_name": tenant}))
            .at(ready)
            .node(&node, json!({"state": "ready"}));
        self.request(&id, json!({"state": "fulfilled", "nodes": [node]})).request(&id, Value::Null);
        self.node(&node, json!({"state": "in-use", "user_data": {"project_name": "web"}})).pass(Vec::new())
    }

    pub fn end_job(&mut self, node: &str) -> &mut Self {
        self.node(node, json!({"state": "used"})).node(node, json!({"state": "deleting"}));
        self.node(node, Value::Null).pass(Vec::new())
    }

    pub fn sample(&mut self, node: &str, cores: Option<f64>, ram: f64) -> &mut Self {
        self.history
            .add_samples([(node.into(), Sample { cores, ram: Some(ram), ..Sample::default() })].into());
        self
    }

    /// Stops the launcher. The next pass is that of a new one, at `time`.
    pub fn restart_at(&mut self, time: f64) -> &mut Self {
        self.history.close();
        self.history = History::start(places(&self.dir), Arc::new(Time::default)).unwrap();
        self.now = time;
        self
    }

    /// Waits until the file has all that has changed.
    pub fn flush(&mut self) -> &mut Self {
        self.history.pass_on(Time::from_seconds(self.now));
        while self.history.condition().unwritten > 0 {
            std::thread::sleep(Duration::from_millis(5));
        }
        self
    }

    pub fn read(&mut self) -> Reader {
        self.restart_at(self.now);
        Reader::open(&places(&self.dir), &self.config).unwrap()
    }

    pub fn node_story(&mut self, id: &str) -> Value {
        let reader = self.read();
        let row = reader.nodes(Filter::Id(id), Time::EPOCH, 0..1).unwrap().rows.remove(0);
        json!(reader.node_story(row, true, Time::from_seconds(self.now)).unwrap())
    }

    pub fn request_story(&mut self, id: &str) -> Value {
        let reader = self.read();
        let row = reader.requests(Filter::Id(id), Time::EPOCH, 0..1).unwrap().rows.remove(0);
        json!(reader.request_story(row, true).unwrap())
    }

    pub fn usage(&mut self, by: By, since: f64) -> Value {
        let now = Time::from_seconds(self.now);
        json!(self.read().usage(&[by], Time::from_seconds(since), now, now).unwrap())
    }
}

pub fn pick(object: &Value, keys: &str) -> Value {
    keys.split(' ').map(|key| object[key].clone()).collect()
}
