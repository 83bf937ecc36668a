//! Calls to a cloud that takes JSON and a bearer token.

use std::fmt;
use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use http::{Method, Request, StatusCode};
use serde_json::Value;
use slipway_driver::{CallLimits, Calls, Error, ErrorKind, ErrorScope, HIDDEN, Result};
use slipway_http::reply::{one_line, retry_after};
use slipway_http::{Client, LogIn, Logins, Overload, Terms};
use url::Url;

use crate::cloud::CreateError;

/// Clouds allow this many more reads than changes.
const READS_PER_CHANGE: u32 = 10;
/// Azure refills 25 reads and 10 writes a second for each login. Google allows more.
const MIN_READ_GAP: Duration = Duration::from_millis(50);
const MIN_CHANGE_GAP: Duration = Duration::from_millis(110);
/// A listing that has more pages does not end.
const MAX_PAGES: usize = 2000;
/// A shorter secret would be found in any text.
const MIN_SECRET_LENGTH: usize = 4;

/// A login: all that a call needs.
pub struct Bearer {
    pub client: Client,
    /// The token, and whatever goes with it.
    pub headers: HeaderMap,
    /// What paths are appended to. The token goes to no other host.
    pub base: Url,
}

/// What differs from cloud to cloud.
pub trait Service: LogIn<Login = Bearer, Error = String> + Send + Sync {
    /// The code and the message of the error in a reply or an operation.
    fn error_in(body: &Value) -> Option<(String, String)>;

    /// Whose fault a refusal is. `None` for a code that is unknown.
    fn classify(refusal: &Refusal) -> Option<(ErrorKind, ErrorScope)>;

    /// Whether the refusal means "too fast", although its status is not 429.
    fn is_throttling(_refusal: &Refusal) -> bool {
        false
    }
}

/// The cloud's own no. It is the [`Error::cause`], unless no answer came that makes sense.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// 200 for one that an operation tells of.
    pub status: StatusCode,
    pub code: String,
    pub message: String,
    pub retry_after: Option<Duration>,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)
    }
}

impl std::error::Error for Refusal {}

impl Refusal {
    pub fn of(error: &Error) -> Option<&Self> {
        error.cause()
    }

    /// Whether the error is a refusal with this status.
    pub fn has_status(error: &Error, status: StatusCode) -> bool {
        Self::of(error).is_some_and(|it| it.status == status)
    }
}

impl CreateError {
    /// Only a refusal that is no fault of the server's shows that nothing was made.
    pub fn of_call(error: Error) -> Self {
        match Refusal::of(&error) {
            Some(refusal) if refusal.status.is_client_error() => Self::Refused(error),
            _ => Self::Uncertain(error),
        }
    }
}

#[derive(Clone)]
pub struct Call {
    method: Method,
    /// A URL or a path from the root, which the cloud has given. Otherwise the login's base.
    link: Option<String>,
    segments: Vec<String>,
    query: Vec<(&'static str, String)>,
    headers: HeaderMap,
    body: Option<Value>,
    pace: Option<Calls>,
    waits_when_throttled: bool,
}

impl Call {
    pub fn new(method: Method, segments: &[&str]) -> Self {
        let segments = segments.iter().map(|it| (*it).to_owned()).collect();
        let (link, query, headers, body, pace) = Default::default();
        Self { method, segments, link, query, headers, body, pace, waits_when_throttled: true }
    }

    pub fn get(segments: &[&str]) -> Self {
        Self::new(Method::GET, segments)
    }

    /// Starts from a link in place of the login's base.
    #[must_use]
    pub fn relative_to(self, link: &str) -> Self {
        Self { link: Some(link.to_owned()), ..self }
    }

    /// The call for a listing's next page, whose link has the whole query.
    #[must_use]
    pub fn with_link(self, link: &str) -> Self {
        Self { segments: Vec::new(), query: Vec::new(), ..self.relative_to(link) }
    }

    #[must_use]
    pub fn query(mut self, name: &'static str, value: impl ToString) -> Self {
        self.query.push((name, value.to_string()));
        self
    }

    #[must_use]
    pub fn header(mut self, name: HeaderName, value: &'static str) -> Self {
        self.headers.insert(name, HeaderValue::from_static(value));
        self
    }

    #[must_use]
    pub fn body(self, body: Value) -> Self {
        Self { body: Some(body), ..self.header(CONTENT_TYPE, "application/json") }
    }

    /// Waits at this gate, and not at the one for reads or changes.
    #[must_use]
    pub fn paced_by(self, pace: &Calls) -> Self {
        Self { pace: Some(pace.clone()), ..self }
    }

    /// Takes throttling for an answer. Otherwise all of the provider's calls would wait with this one.
    #[must_use]
    pub fn without_retry(self) -> Self {
        Self { waits_when_throttled: false, ..self }
    }

    fn request(&self, login: &Bearer) -> Result<Request<Vec<u8>>, String> {
        let mut url =
            login.base.join(self.link.as_deref().unwrap_or_default()).map_err(|it| it.to_string())?;
        if url.origin() != login.base.origin() {
            return Err(format!(
                "the cloud has linked to another host, {}",
                url.origin().ascii_serialization()
            ));
        }
        if !self.segments.is_empty() {
            url.path_segments_mut()
                .map_err(|()| "the endpoint is no URL")?
                .pop_if_empty()
                .extend(&self.segments);
        }
        if !self.query.is_empty() {
            url.query_pairs_mut().extend_pairs(&self.query);
        }
        let body = self.body.as_ref().map(Value::to_string).unwrap_or_default();
        let request =
            Request::builder().method(&self.method).uri(url.as_str()).header(ACCEPT, "application/json");
        let mut request = request.body(body.into_bytes()).map_err(|it| it.to_string())?;
        request.headers_mut().extend(login.headers.clone());
        request.headers_mut().extend(self.headers.clone());
        Ok(request)
    }
}

pub struct Reply {
    pub headers: HeaderMap,
    /// Null if the reply is empty.
    pub body: Value,
}

pub struct Rest<S: Service> {
    logins: Logins<S>,
    calls: Calls,
    reads: Calls,
    changes: Calls,
    secrets: Vec<String>,
}

/// An error, and when the gate is to repeat its call.
struct Failure(Error, Option<Duration>);

impl Overload for Failure {
    fn retry_after(&self) -> Option<Duration> {
        self.1
    }
}

/// A gate that only keeps calls this far apart.
pub fn pace(gap: Duration) -> Calls {
    Calls::new(CallLimits { gap: Some(gap), ..CallLimits::default() })
}

/// The error for an answer that lacks what it should have. A proxy's page must not pass for an empty listing.
pub fn malformed() -> Error {
    Error::new(ErrorKind::Outage, "the answer makes no sense")
}

impl<S: Service> Rest<S> {
    /// `gap` is the least time between two changes. The `secrets` are taken out of all that the cloud says.
    pub fn new(service: S, gap: Duration, calls: Calls, mut secrets: Vec<String>) -> Self {
        // The end of a log may hold only some of a secret's lines.
        secrets.extend(Vec::from_iter(secrets.iter().flat_map(|it| it.lines()).map(str::to_owned)));
        secrets.retain(|secret| secret.len() >= MIN_SECRET_LENGTH);
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let (reads, changes) =
            (pace((gap / READS_PER_CHANGE).max(MIN_READ_GAP)), pace(gap.max(MIN_CHANGE_GAP)));
        Self { logins: Logins::new(service), calls, reads, changes, secrets }
    }

    /// What paths are appended to.
    pub async fn base(&self) -> Result<Url> {
        Ok(self.logins.current().await.map_err(login_failure)?.base.clone())
    }

    /// A token that is refused is replaced, once.
    pub async fn send(&self, call: &Call) -> Result<Reply> {
        match self.send_once(call).await {
            Err(error) if Refusal::has_status(&error, StatusCode::UNAUTHORIZED) => self.send_once(call).await,
            outcome => outcome,
        }
    }

    /// The body of a reply that has to be a JSON object.
    pub async fn read(&self, call: &Call) -> Result<Value> {
        Some(self.send(call).await?.body).filter(Value::is_object).ok_or_else(malformed)
    }

    /// As [`Self::read`]. `None` if the cloud itself says that there is no such thing.
    pub async fn find(&self, call: &Call) -> Result<Option<Value>> {
        match self.read(call).await {
            Err(error) if Refusal::has_status(&error, StatusCode::NOT_FOUND) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// The items of all pages. `turn` takes a page's items, and gives the call for the next page if there is one.
    pub async fn list(
        &self,
        mut call: Call,
        turn: impl Fn(&mut Value) -> Option<(Vec<Value>, Option<Call>)>,
    ) -> Result<Vec<Value>> {
        let mut all = Vec::new();
        for _ in 0..MAX_PAGES {
            let (items, next) = turn(&mut self.read(&call).await?).ok_or_else(malformed)?;
            all.extend(items);
            let Some(next) = next else { return Ok(all) };
            call = next;
        }
        Err(Error::new(ErrorKind::Outage, format!("the listing has more than {MAX_PAGES} pages")))
    }

    /// The error that an operation has ended with. One that is unknown is the node's own.
    pub fn failure_in(&self, operation: &Value) -> Option<Error> {
        let refusal = Self::refusal(StatusCode::OK, operation, None)?;
        Some(self.classified(refusal, ErrorKind::TryAgain))
    }

    /// The cloud's words, made fit for a log or a report.
    pub fn quote(&self, text: &str) -> String {
        one_line(&self.without_secrets(text))
    }

    pub fn without_secrets(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN))
    }

    fn refusal(status: StatusCode, body: &Value, retry_after: Option<Duration>) -> Option<Refusal> {
        let (code, message) = S::error_in(body)?;
        Some(Refusal { status, code: one_line(&code), message, retry_after })
    }

    fn classified(&self, refusal: Refusal, otherwise: ErrorKind) -> Error {
        let (kind, scope) = S::classify(&refusal).unwrap_or((otherwise, ErrorScope::default()));
        Error::from_cause(kind, Refusal { message: self.quote(&refusal.message), ..refusal })
            .with_scope(scope)
    }

    async fn send_once(&self, call: &Call) -> Result<Reply> {
        let login = self.logins.current().await.map_err(login_failure)?;
        let usual = if call.method == Method::GET { &self.reads } else { &self.changes };
        let terms = Terms { pace: Some(call.pace.as_ref().unwrap_or(usual)), ..Terms::default() };
        let outcome = self.calls.run_on(terms, || self.exchange(call, &login)).await;
        let outcome =
            outcome.map_err(|late| Error::new(ErrorKind::Outage, late.to_string()))?.map_err(|it| it.0);
        if outcome.as_ref().is_err_and(|error| Refusal::has_status(error, StatusCode::UNAUTHORIZED)) {
            self.logins.discard(&login);
        }
        outcome
    }

    async fn exchange(&self, call: &Call, login: &Bearer) -> Result<Reply, Failure> {
        let outage = |why: String| Error::new(ErrorKind::Outage, why);
        let request = call.request(login).map_err(|why| Failure(outage(why), None))?;
        let host = login.base.host_str().unwrap_or_default();
        let reply =
            login.client.fetch(request).await.map_err(|why| Failure(outage(format!("{host}: {why}")), None));
        let (head, bytes) = reply?.into_parts();
        let body = if bytes.is_empty() { Some(Value::Null) } else { serde_json::from_slice(&bytes).ok() };
        if head.status.is_success() {
            return body
                .map(|body| Reply { headers: head.headers, body })
                .ok_or_else(|| Failure(malformed(), None));
        }
        let asked = retry_after(head.status, &head.headers);
        let refusal = body.and_then(|body| Self::refusal(head.status, &body, asked));
        let pause =
            asked.or(refusal.as_ref().is_some_and(S::is_throttling).then_some(Duration::from_secs(1)));
        let in_full = || outage(self.quote(&format!("{} {}", head.status, String::from_utf8_lossy(&bytes))));
        let error = refusal.map_or_else(in_full, |refusal| self.classified(refusal, ErrorKind::Outage));
        Err(Failure(error, pause.filter(|_| call.waits_when_throttled)))
    }
}

fn login_failure(why: String) -> Error {
    Error::new(ErrorKind::Outage, why).with_scope(ErrorScope::Provider).during("logging in")
}

/// The items of a list. Anything else has none.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

/// A request's body without its nulls, at any depth.
pub fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(map) => map
            .into_iter()
            .filter(|(_, it)| !it.is_null())
            .map(|(key, it)| (key, without_nulls(it)))
            .collect(),
        Value::Array(list) => list.into_iter().map(without_nulls).collect(),
        other => other,
    }
}
