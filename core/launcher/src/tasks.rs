//! All background work, as one set of tasks by key. Each runs by itself, so a slow one delays no other.

use std::collections::BTreeMap;

use futures::FutureExt;
use slipway_driver::{NodeId, ProviderName};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_util::task::AbortOnDropHandle;

use crate::event::Event;

/// What a task is about. At most one task runs for each key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TaskKey {
    /// The node's launch or its deletion.
    Node(NodeId),
    Check(NodeId),
    /// The search for a node that a job has and a listing lacks.
    Search(NodeId),
    Probe(ProviderName),
    Alerts(ProviderName),
    Listings(ProviderName),
    Audit(ProviderName),
    /// The deletion of a leak, by its external id.
    Leak(ProviderName, String),
}

pub struct Tasks {
    /// Each with a serial number, which tells it from the task that it replaced.
    running: BTreeMap<TaskKey, (u64, AbortOnDropHandle<()>)>,
    serials: u64,
    sender: UnboundedSender<Message>,
    receiver: UnboundedReceiver<Message>,
}

struct Message {
    task: (TaskKey, u64),
    event: Option<Event>,
    is_last: bool,
}

/// How a task sends events before its last.
#[derive(Clone)]
pub struct Reporter {
    task: (TaskKey, u64),
    sender: UnboundedSender<Message>,
}

impl Reporter {
    pub fn send(&self, event: Event) {
        let _ = self.sender.send(Message { task: self.task.clone(), event: Some(event), is_last: false });
    }
}

impl Tasks {
    pub fn new() -> Self {
        let (sender, receiver) = unbounded_channel();
        Self { running: BTreeMap::new(), serials: 0, sender, receiver }
    }

    /// Starts a task in place of any other with the key. Its output is its last event.
    pub fn start<F>(&mut self, key: TaskKey, task: impl FnOnce(Reporter) -> F)
    where
        F: Future<Output = Option<Event>> + Send + 'static,
    {
        self.serials += 1;
        let reporter = Reporter { task: (key.clone(), self.serials), sender: self.sender.clone() };
        let work = task(reporter.clone());
        let handle = tokio::spawn(work.map(move |event| {
            let _ = reporter.sender.send(Message { task: reporter.task, event, is_last: true });
        }));
        self.running.insert(key, (self.serials, AbortOnDropHandle::new(handle)));
    }

    pub fn is_running(&self, key: &TaskKey) -> bool {
        self.running.contains_key(key)
    }

    pub fn stop(&mut self, key: &TaskKey) {
        self.running.remove(key);
    }

    pub fn stop_where(&mut self, is_unwanted: impl Fn(&TaskKey) -> bool) {
        self.running.retain(|key, _| !is_unwanted(key));
    }

    /// Waits for an event. None comes from a task that has been stopped or replaced. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Event {
        loop {
            if let Some(event) = self.receiver.recv().await.and_then(|message| self.accept(message)) {
                return event;
            }
        }
    }

    /// As [`Self::next`], without waiting.
    pub fn try_next(&mut self) -> Option<Event> {
        loop {
            let message = self.receiver.try_recv().ok()?;
            if let Some(event) = self.accept(message) {
                return Some(event);
            }
        }
    }

    fn accept(&mut self, Message { task: (key, serial), event, is_last }: Message) -> Option<Event> {
        self.running.get(&key).filter(|(current, _)| *current == serial)?;
        if is_last {
            self.running.remove(&key);
        }
        event
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_replaced_task_is_not_heard_although_it_has_ended() {
        let (mut tasks, key) = (Tasks::new(), TaskKey::Node("1".into()));
        let saying = |id: &str| Some(Event::Created { node: "1".into(), external_id: id.into() });
        tasks.start(key.clone(), |_| std::future::ready(saying("old")));
        while tasks.receiver.is_empty() {
            tokio::task::yield_now().await;
        }
        tasks.start(key.clone(), |_| std::future::ready(saying("new")));
        assert!(
            matches!(tasks.next().await, Event::Created { external_id, .. } if external_id == "new".into())
        );
        assert!(!tasks.is_running(&key));
    }
}
