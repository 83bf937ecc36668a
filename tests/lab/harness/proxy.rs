//! A loopback proxy in front of a backend, which records calls and can interfere with them.
//!
//! It speaks plain HTTP and passes the caller's token on, so the server still decides what is allowed.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use async_trait::async_trait;
use http::{Request, Response, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kube::client::Body;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::eventually;

#[async_trait]
pub trait Upstream: Send + Sync + 'static {
    /// `proxy` is the URL at which the caller sees the backend.
    async fn forward(&self, request: Request<String>, proxy: &str) -> anyhow::Result<Response<Body>>;

    /// The body of an error, as this backend words it.
    fn refusal(&self, code: u16, message: &str) -> Value;
}

#[derive(Clone, Debug)]
pub struct Call {
    pub at: Instant,
    pub method: String,
    pub path: String,
    pub query: String,
    pub body: String,
}

impl Call {
    /// Such as `is("POST", "/pods")`. A final `/*` stands for one name.
    pub fn is(&self, method: &str, path_end: &str) -> bool {
        let ends_so = match path_end.strip_suffix("/*") {
            Some(parent_end) => self.path.rsplit_once('/').is_some_and(|it| it.0.ends_with(parent_end)),
            None => self.path.ends_with(path_end),
        };
        self.method == method && ends_so
    }

    pub fn is_watch(&self) -> bool {
        self.query.contains("watch=true")
    }
}

pub enum Mishap {
    Refuse {
        code: u16,
        message: &'static str,
    },
    /// In place of an API that the lab lacks.
    Answer(Value),
    /// As a proxy that has lost its route answers.
    BareNotFound,
    Overload {
        code: u16,
        retry_after: u64,
    },
    /// The call takes effect, but the caller is told to repeat it.
    LoseReply,
    /// The call takes effect, and the connection breaks.
    HangUp,
    /// The call waits until the sender is dropped.
    Hold(oneshot::Receiver<()>),
    /// A watch stays open and shows no object. Other calls pass.
    Deafen,
    /// As an admission webhook would.
    Mutate(fn(&mut Value)),
    MutateReply(fn(&mut Value)),
}

type Rule<T> = (&'static str, &'static str, T);
type StandingRule = Rule<fn() -> Mishap>;

struct State {
    url: String,
    upstream: Box<dyn Upstream>,
    calls: Mutex<Vec<Call>>,
    planned: Mutex<Vec<Rule<Mishap>>>,
    standing: Mutex<Vec<StandingRule>>,
    connections: AtomicUsize,
}

pub struct Proxy {
    pub url: String,
    state: Arc<State>,
    _server: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn start(upstream: impl Upstream) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(State {
            url: url.clone(),
            upstream: Box::new(upstream),
            calls: Mutex::default(),
            planned: Mutex::default(),
            standing: Mutex::default(),
            connections: AtomicUsize::new(0),
        });
        Self { url, _server: AbortOnDropHandle::new(tokio::spawn(serve(listener, state.clone()))), state }
    }

    /// Befalls the next such call, once.
    pub fn plan(&self, method: &'static str, path_end: &'static str, mishap: Mishap) {
        self.state.planned.lock().unwrap().push((method, path_end, mishap));
    }

    /// Befalls every such call, until [`Self::mend`].
    pub fn always(&self, method: &'static str, path_end: &'static str, mishap: fn() -> Mishap) {
        self.state.standing.lock().unwrap().push((method, path_end, mishap));
    }

    pub fn mend(&self) {
        self.state.standing.lock().unwrap().clear();
    }

    /// Holds the next such call until the result is dropped.
    pub fn hold(&self, method: &'static str, path_end: &'static str) -> oneshot::Sender<()> {
        let (release, released) = oneshot::channel();
        self.plan(method, path_end, Mishap::Hold(released));
        release
    }

    pub async fn wait_for(&self, what: &str, wanted: impl Fn(&Call) -> bool) -> Call {
        eventually(what, async || self.calls(&wanted).into_iter().next()).await
    }

    pub fn calls(&self, wanted: impl Fn(&Call) -> bool) -> Vec<Call> {
        self.state.calls.lock().unwrap().iter().filter(|call| wanted(call)).cloned().collect()
    }

    pub fn connections(&self) -> usize {
        self.state.connections.load(Ordering::Relaxed)
    }
}

async fn serve(listener: TcpListener, state: Arc<State>) {
    let mut connections = JoinSet::new();
    loop {
        let (socket, _) = listener.accept().await.unwrap();
        socket.set_nodelay(true).unwrap();
        state.connections.fetch_add(1, Ordering::Relaxed);
        let state = state.clone();
        connections.spawn(async move {
            let service = service_fn(|request| answer(&state, request));
            let _ = http1::Builder::new().serve_connection(TokioIo::new(socket), service).await;
        });
    }
}

async fn answer(state: &State, request: Request<Incoming>) -> anyhow::Result<Response<Body>> {
    let at = Instant::now();
    let (mut head, body) = request.into_parts();
    let body = String::from_utf8(body.collect().await?.to_bytes().to_vec())?;
    let call = Call {
        at,
        method: head.method.to_string(),
        path: head.uri.path().to_owned(),
        query: head.uri.query().unwrap_or_default().to_owned(),
        body: body.clone(),
    };
    let mishap = {
        let mut planned = state.planned.lock().unwrap();
        let due = planned.iter().position(|(method, path_end, _)| call.is(method, path_end));
        due.map(|index| planned.remove(index).2)
    };
    let mishap = mishap.or_else(|| {
        let standing = state.standing.lock().unwrap();
        standing.iter().find(|(method, path_end, _)| call.is(method, path_end)).map(|rule| rule.2())
    });
    if matches!(mishap, Some(Mishap::Deafen)) && call.is_watch() {
        head.uri = head.uri.to_string().replace("labelSelector=", "labelSelector=nothing%2C").parse()?;
    }
    state.calls.lock().unwrap().push(call);
    head.headers.remove(header::HOST);
    head.headers.remove(header::CONTENT_LENGTH);
    let forward = |body| state.upstream.forward(Request::from_parts(head, body), &state.url);
    let overload = |code: u16, seconds: u64| {
        Response::builder().status(code).header(header::RETRY_AFTER, seconds).body(Body::empty())
    };
    Ok(match mishap {
        None | Some(Mishap::Deafen) => forward(body).await?,
        Some(Mishap::Refuse { code, message }) => {
            let body = state.upstream.refusal(code, message).to_string().into_bytes();
            Response::builder()
                .status(code)
                .header(header::CONTENT_TYPE, "application/json")
                .body(body.into())?
        }
        Some(Mishap::Answer(body)) => Response::new(body.to_string().into_bytes().into()),
        Some(Mishap::BareNotFound) => {
            Response::builder().status(404).body(b"404 page not found\n".to_vec().into())?
        }
        Some(Mishap::Overload { code, retry_after }) => overload(code, retry_after)?,
        Some(Mishap::LoseReply) => forward(body).await.map(|_| overload(503, 0))??,
        Some(Mishap::HangUp) => forward(body).await.map(|_| Err(anyhow::anyhow!("hanging up")))??,
        Some(Mishap::Hold(released)) => {
            let _ = released.await;
            forward(body).await?
        }
        Some(Mishap::Mutate(change)) => {
            let mut object = serde_json::from_str(&body)?;
            change(&mut object);
            forward(object.to_string()).await?
        }
        Some(Mishap::MutateReply(change)) => {
            let (mut head, reply) = forward(body).await?.into_parts();
            let mut object = serde_json::from_slice(&reply.collect().await?.to_bytes())?;
            change(&mut object);
            head.headers.remove(header::CONTENT_LENGTH);
            Response::from_parts(head, object.to_string().into_bytes().into())
        }
    })
}
