//! Finding requests and nodes, by a command's options or by what is typed on the status page.

use slipway_model::records::{About, Node, Request, RequestState};
use slipway_model::time::Time;
use slipway_types::{LabelName, Name, NodeId, RequestId};

use super::fleet::Fleet;

/// A search for requests. All that is given has to match.
#[derive(Clone, Debug, Default)]
pub struct Search {
    /// Zuul's event id or its start, in lower case.
    pub event: Option<String>,
    /// The job's name.
    pub job: Option<String>,
    /// The tenant's name.
    pub tenant: Option<String>,
    /// Leaves out the requests that ended before this.
    pub since: Option<Time>,
}

/// What is typed or pasted into a search box. Case does not count.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Term {
    /// The ids of requests, nodes and events that it names.
    pub ids: Vec<String>,
    /// What it may also be: a part of a name, or the start of an event's id. `None` if it has a whole id.
    pub text: Option<String>,
}

impl Term {
    /// Reads an id, a name, or a piece of a log with ids in it. Of those, only the narrowest kind counts.
    pub fn new(typed: &str) -> Self {
        let text = typed.trim().to_lowercase();
        let words =
            text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').map(|word| word.trim_matches('-'));
        let found = [node_id, request_id, event_id]
            .map(|kind| Vec::from_iter(words.clone().filter_map(kind).map(str::to_owned)));
        match found.into_iter().find(|ids| !ids.is_empty()) {
            Some(ids) => Self { ids, text: None },
            None => {
                // A log's tag, as in `[e: 5be1c0de]`, or quotes.
                let inner =
                    text.strip_prefix('[').and_then(|tag| tag.split_once(": ")).map_or(&*text, |it| it.1);
                let text = inner.trim_matches(['[', ']', '"', '\'', ' ']);
                let text = text.strip_prefix("node ").unwrap_or(text);
                let node = NodeId::from(text);
                let ids = Vec::from_iter(node.sequence().map(|_| node.padded().to_string()));
                // A short number is a part of too many names and events.
                Self { text: (ids.is_empty() || text.len() > 3).then(|| text.to_owned()), ids }
            }
        }
    }

    /// The one id that it stands for, if any, or else its text.
    pub fn id(&self) -> &str {
        self.ids.first().or(self.text.as_ref()).map_or("", String::as_str)
    }

    /// The request's id, if it names one.
    pub fn request(&self) -> Option<&str> {
        Some(self.id()).filter(|id| self.text.is_none() && id.contains('-'))
    }

    /// The event's id or its start, if that is what it is taken for.
    pub fn event(&self) -> Option<&str> {
        self.text.as_deref().or(event_id(self.id()))
    }

    fn is(&self, id: &str) -> bool {
        self.ids.iter().any(|it| it.eq_ignore_ascii_case(id))
    }

    fn is_in<'a>(&self, mut names: impl Iterator<Item = &'a str>) -> bool {
        self.text.as_ref().is_some_and(|text| names.any(|name| name.to_lowercase().contains(text)))
    }

    fn is_event(&self, event: Option<&str>) -> bool {
        event
            .is_some_and(|event| self.is(event) || self.text.as_ref().is_some_and(|text| starts(event, text)))
    }
}

fn is_digits(word: &str, count: usize) -> bool {
    word.len() == count && word.bytes().all(|byte| byte.is_ascii_digit())
}

/// A resource's name ends in its node's id, as in `ci-0000000042` or `np0000000042`.
fn node_id(word: &str) -> Option<&str> {
    let (prefix, id) = word.split_at_checked(word.len().checked_sub(10)?)?;
    let is_named = matches!(prefix, "" | "np") || (prefix.ends_with('-') && request_id(word).is_none());
    (is_digits(id, 10) && is_named).then_some(id)
}

fn request_id(word: &str) -> Option<&str> {
    let (priority, number) = word.split_once('-')?;
    (is_digits(priority, 3) && is_digits(number, 10)).then_some(word)
}

/// Zuul's own have 32 hexadecimal digits. Those from GitHub and GitLab have hyphens between them.
fn event_id(word: &str) -> Option<&str> {
    let mut digits = word.bytes().filter(|byte| *byte != b'-');
    (digits.clone().count() == 32 && digits.all(|byte| byte.is_ascii_hexdigit())).then_some(word)
}

fn starts(event: &str, start: &str) -> bool {
    event.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start))
}

/// What a request can be found by, whether it exists or has left a failure record.
pub(super) struct Findable<'a> {
    id: &'a RequestId,
    labels: &'a [LabelName],
    tenant: Option<&'a str>,
    event: Option<&'a str>,
    /// Called last, since a request has to be parsed for it.
    job: &'a dyn Fn() -> Option<Name>,
}

impl<'a> Findable<'a> {
    pub(super) fn of(id: &'a RequestId, request: &'a Request, job: &'a dyn Fn() -> Option<Name>) -> Self {
        Self {
            id,
            labels: &request.labels,
            tenant: request.tenant.as_deref(),
            event: request.event_id.as_deref(),
            job,
        }
    }
}

impl Fleet<'_> {
    /// Requests that exist in the order of their ids, then those that are gone, the newest first. An event's failures
    /// come before all.
    pub fn find(&self, Search { event, job, tenant, since }: &Search) -> Vec<RequestId> {
        self.find_where(*since, |it| {
            let matches =
                event.as_deref().is_none_or(|start| it.event.is_some_and(|event| starts(event, start)))
                    && tenant.as_deref().is_none_or(|tenant| it.tenant == Some(tenant))
                    && job.as_deref().is_none_or(|job| (it.job)().as_deref() == Some(job));
            matches.then_some(event.is_some())
        })
    }

    /// As [`Self::find`], by id, event, label, tenant and, with details, job.
    pub fn look_up(&self, term: &Term) -> Vec<RequestId> {
        self.find_where(None, |it| self.is_request(term, it).then(|| term.is_event(it.event)))
    }

    /// `matches` gives `None` for a request that does not, and otherwise whether it matches by its event.
    fn find_where(&self, since: Option<Time>, matches: impl Fn(&Findable) -> Option<bool>) -> Vec<RequestId> {
        let live = self.mirror.requests().iter().filter_map(|(id, entry)| {
            let request = entry.record()?;
            let by_event = matches(&Findable::of(id, request, &|| request.job()))?;
            Some((by_event && request.state == RequestState::Failed, id))
        });
        let gone = self.failures().filter(|it| Some(it.time) >= since).filter_map(|failure| {
            let About { request: id, labels, tenant, job, event, .. } = &failure.about;
            let findable = Findable {
                id,
                labels,
                tenant: tenant.as_deref(),
                event: event.as_deref(),
                job: &|| job.clone(),
            };
            let by_event = matches(&findable).filter(|_| self.mirror.request(id).is_none())?;
            Some((by_event && failure.failed, id))
        });
        let mut found = Vec::from_iter(live.chain(gone));
        found.sort_by_key(|(comes_first, _)| !comes_first);
        found.into_iter().map(|(_, id)| id.clone()).collect()
    }

    pub(super) fn is_request(&self, term: &Term, it: &Findable) -> bool {
        term.is(it.id)
            || term.is_event(it.event)
            || term.is_in(it.labels.iter().map(LabelName::as_str).chain(it.tenant))
            || (self.details && term.text.is_some() && term.is_in((it.job)().as_deref().into_iter()))
    }

    /// By id, request, label, provider, pool, state, tenant and, with details, job and project.
    pub(super) fn is_node(&self, term: &Term, id: &NodeId, node: &Node) -> bool {
        let by_name = || {
            let (pool, state) = (node.pool_key().to_string(), node.state.to_string());
            let names = node.labels.iter().map(LabelName::as_str).chain([&*pool, &*state]);
            term.is_in(names.chain(node.charged_tenant().map(|it| it.as_str())))
        };
        let by_job = || {
            term.is_in([node.job().and_then(|job| job.name), node.project()].iter().flatten().map(|it| &**it))
        };
        term.is(id)
            || node.allocated_to.as_ref().is_some_and(|request| term.is(request))
            || (term.text.is_some() && (by_name() || (self.details && by_job())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_found_in_whatever_it_is_pasted_with() {
        let event = "5BE1C0DE5BE1C0DE5BE1C0DE5BE1C0DE";
        for (typed, ids, text) in [
            ("[node_request: 200-0000000731]", "200-0000000731", None),
            (
                &format!("INFO [e: {event}] [node_request: 200-0000000731] [node: 0000004410] Ready."),
                "0000004410",
                None,
            ),
            (&format!(" [e: {event}]\u{a0}"), &event.to_lowercase(), None),
            ("pod ci-jobs-0000000042/lint", "0000000042", None),
            (
                "INFO [e: 72d3162e-cc78-11e3-81ab-400000000042] Hi",
                "72d3162e-cc78-11e3-81ab-400000000042",
                None,
            ),
            ("NP0000000042", "0000000042", None),
            ("42", "0000000042", None),
            ("Node 42", "0000000042", None),
            ("2204", "0000002204", Some("2204")),
            ("[e: 5BE1]", "", Some("5be1")),
            ("'Ubuntu-2204' ", "", Some("ubuntu-2204")),
            ("é0000000042é", "0000000042", None),
        ] {
            let term = Term::new(typed);
            assert_eq!((&*term.ids.join(" "), term.text.as_deref()), (ids, text), "{typed}");
        }
    }
}
