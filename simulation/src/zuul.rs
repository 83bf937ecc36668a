//! Zuul's scheduler and executor for one job. Like the real ones, they write without a version, and do not notice
//! when they lose a lock.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use slipway_model::paths::{NODES, REQUEST_LOCKS, REQUESTS};
use slipway_model::{Mode, Op, OpResult};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::judge;
use crate::limits::TENANT;
use crate::stage::{FIRST_SESSION, Stage, State};

const FOR_EVER: Duration = Duration::from_secs(24 * 60 * 60);

pub struct Job {
    stage: Stage,
    session: u64,
    labels: &'static [&'static str],
    tenant: Option<&'static str>,
    /// It keeps its nodes until then at least.
    runs_until: Instant,
}

impl Job {
    pub fn draw(stage: &Stage) -> Self {
        let mut state = stage.lock();
        let labels: &[&str] = if state.limits.pools.contains_key("rack") && state.chance(60) {
            state.one_of(&[&["metal"][..], &["metal"], &["metal", "metal"], &["metal", "small"]])
        } else if state.limits.pools.contains_key("meta") && state.chance(70) {
            state.one_of(&[&["slot"][..], &["slot"], &["slot", "slot"]])
        } else {
            state.one_of(&[
                &["small"][..],
                &["small"],
                &["small"],
                &["big"],
                &["small", "small"],
                &["big", "small"],
                &["odd"],
            ])
        };
        let tenant = state.one_of(&[Some(TENANT), Some(TENANT), Some("other"), None]);
        drop(state);
        Self::new(stage, labels, tenant)
    }

    pub fn new(stage: &Stage, labels: &'static [&'static str], tenant: Option<&'static str>) -> Self {
        let mut state = stage.lock();
        state.note("jobs", format_args!("{labels:?} for {tenant:?}"));
        Self {
            stage: stage.clone(),
            session: FIRST_SESSION + state.counts["jobs"],
            labels,
            tenant,
            runs_until: Instant::now(),
        }
    }

    pub fn running_until(self, runs_until: Instant) -> Self {
        Self { runs_until, ..self }
    }

    pub async fn run(self) -> Option<()> {
        let id = self.submit()?;
        let path = format!("{REQUESTS}/{id}");
        let (patience, revisions) = {
            let mut state = self.stage.lock();
            (
                if state.mishap(20) { state.span(0..=20_000) } else { FOR_EVER },
                state.one_of(&[0, 0, 0, 1, 1000]),
            )
        };
        let is_settled =
            |request: &Arc<Value>| request["state"] == "fulfilled" || request["state"] == "failed";
        let answer_by = |deadline| {
            timeout_at(deadline, self.stage.until(|state| record(state, &path).filter(is_settled)))
        };
        let deadline = Instant::now() + patience;
        for revision in 0..revisions {
            let pause = self.stage.lock().span(if revision == 0 { 0..=2000 } else { 3000..=10_000 });
            if answer_by(deadline.min(Instant::now() + pause)).await.is_ok() || Instant::now() >= deadline {
                break;
            }
            self.revise(&id, &path).await;
        }
        let Ok(request) = answer_by(deadline).await else {
            self.stage.lock().note("cancelled requests", &id);
            return self.write(Op::delete(&path)).map(drop);
        };
        self.judge_answer(&id, request["state"] == "fulfilled");
        self.stage.pause(0..=3000).await;
        let (mut nodes, mut locks) = (Vec::new(), Vec::new());
        for node in request["nodes"].as_array()?.iter().filter_map(Value::as_str) {
            let path = format!("{NODES}/{node}");
            locks.push(self.lock(&format!("{path}/lock")).await?);
            let found = record(&self.stage.lock(), &path)
                .filter(|it| it["allocated_to"] == *id && it["state"] == "ready");
            if found.is_none() {
                self.stage
                    .lock()
                    .broke(1, format!("node {node} of the fulfilled request {id} was taken from it"));
            }
            nodes.push((path, found?));
        }
        self.write(Op::delete(&path));
        self.use_nodes(&nodes, &locks).await;
        Some(())
    }

    fn submit(&self) -> Option<String> {
        let mut state = self.stage.lock();
        let request = json!({
            "state": "requested", "state_time": state.now(), "created_time": state.now(), "node_types": self.labels,
            "tenant_name": self.tenant, "relative_priority": 1,
            "provider": state.one_of(&[None, None, None, Some("pods"), Some("cloud")]),
        });
        let (path, bytes) = (format!("{REQUESTS}/200-"), request.to_string().into_bytes());
        drop(state);
        let OpResult::Created(path) =
            self.write(Op::Create { path, bytes, mode: Mode::PersistentSequential })?
        else {
            return None;
        };
        Some(path.rsplit('/').next()?.to_owned())
    }

    /// Only if the lock is free at once, and the request is still `requested`.
    async fn revise(&self, id: &str, path: &str) -> Option<()> {
        let dir = format!("{REQUEST_LOCKS}/{id}");
        self.stage.lock().tree.below(&dir).next().is_none().then_some(())?;
        let lock = self.lock(&dir).await?;
        let request = record(&self.stage.lock(), path)?;
        self.stage.pause(0..=500).await;
        if request["state"] == "requested" {
            self.stage.lock().note("revised priorities", id);
            let priority = self.stage.lock().one_of(&[0, 1]);
            self.overwrite(path, &request, json!({"relative_priority": priority}));
        }
        self.write(Op::delete(lock)).map(drop)
    }

    fn judge_answer(&self, id: &str, fulfilled: bool) {
        let mut state = self.stage.lock();
        state.note(if fulfilled { "fulfilled requests" } else { "failed requests" }, id);
        let possible = state.limits.can_serve(self.labels, self.tenant);
        if fulfilled != possible && (fulfilled || !state.excused.contains(id)) {
            let promise =
                if possible && state.counts.contains_key(crate::stage::LONG_HISTORIES) { 5 } else { 3 };
            state.broke(
                promise,
                format!("request {id} for {:?}: fulfilled {fulfilled}, possible {possible}", self.labels),
            );
        }
    }

    async fn use_nodes(&self, nodes: &[(String, Arc<Value>)], locks: &[String]) {
        let set_all = |changes: Value| {
            nodes.iter().for_each(|(path, node)| _ = self.overwrite(path, node, changes.clone()))
        };
        self.stage.pause(0..=500).await;
        set_all(json!({"state": "in-use"}));
        nodes.iter().for_each(|(_, node)| _ = judge::job_start(&mut self.stage.lock(), node));
        for id in nodes.iter().filter_map(|(_, node)| node["external_id"].as_str()) {
            self.stage.lock().cloud.instances().entry(id.to_owned()).and_modify(|it| it.has_run_a_job = true);
        }
        // Some outlast a launcher's session, and whatever it still does after that.
        let least = if self.stage.lock().mishap(30) { 30_000 } else { 0 };
        self.stage.pause(least..=least + 20_000).await;
        sleep_until(self.runs_until).await;
        let (dies, holds) = {
            let mut state = self.stage.lock();
            (state.mishap(15), state.chance(5))
        };
        if dies {
            self.stage.lock().note("executors that lost their session", self.session);
            self.stage.lock().end_session(self.session);
            self.stage.pause(0..=3000).await;
        }
        let now = self.stage.lock().now();
        set_all(
            json!({"state": if holds { "hold" } else { "used" }, "state_time": now, "hold_expiration": 20}),
        );
        sleep(Duration::from_millis(1)).await;
        locks.iter().for_each(|lock| _ = self.write(Op::delete(lock)));
    }

    /// Takes a lock as kazoo does: makes the path, joins the line, and waits to be first.
    async fn lock(&self, dir: &str) -> Option<String> {
        [dir.rsplit_once('/')?.0, dir].into_iter().for_each(|path| _ = self.write(Op::mkdir(path)));
        let (path, bytes) = (format!("{dir}/{}__lock__", self.session), Vec::new());
        let OpResult::Created(ours) =
            self.write(Op::Create { path, bytes, mode: Mode::EphemeralSequential })?
        else {
            return None;
        };
        let number = |name: &str| name.rsplit('_').next().map(str::to_owned);
        let is_first = |state: &mut State| {
            state.tree.below(dir).all(|(other, _)| number(other) >= number(&ours)).then_some(())
        };
        self.stage.until(is_first).await;
        Some(ours)
    }

    /// Writes the whole record, as it was when it was read.
    fn overwrite(&self, path: &str, read: &Value, changes: Value) -> Option<OpResult> {
        let mut record = read.as_object()?.clone();
        record.extend(changes.as_object()?.clone());
        let version = self.stage.lock().tree.get(path)?.version;
        self.write(Op::Set { path: path.to_owned(), bytes: json!(record).to_string().into_bytes(), version })
    }

    fn write(&self, op: Op) -> Option<OpResult> {
        let mut state = self.stage.lock();
        state.note("writes by Zuul", op.path());
        state.write(self.session, &[op]).ok()?.0.pop()
    }
}

fn record(state: &State, path: &str) -> Option<Arc<Value>> {
    Some(state.tree.get(path)?.record.clone())
}
