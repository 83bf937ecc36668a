//! A loopback proxy in front of the API server, which records calls and can interfere with them.
//!
//! It speaks plain HTTP and passes the caller's token on, so the server still decides what is allowed.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use http::{Request, Response, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kube::client::Body;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::harness::eventually;

#[derive(Clone, Debug)]
pub struct Call {
    pub at: Instant,
    pub method: String,
    pub path: String,
    pub query: String,
    pub body: String,
}

impl Call {
    /// Such as `is("POST", "/pods")`.
    pub fn is(&self, method: &str, path_end: &str) -> bool {
        self.method == method && self.path.ends_with(path_end)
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
    /// As an admission webhook would.
    Mutate(fn(&mut Value)),
}

type Rule = (&'static str, &'static str, Mishap);

struct State {
    upstream: kube::Client,
    calls: Mutex<Vec<Call>>,
    planned: Mutex<Vec<Rule>>,
    connections: AtomicUsize,
}

pub struct Proxy {
    pub url: String,
    state: Arc<State>,
    _server: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn start() -> Self {
        let mut upstream = kube::Config::infer().await.unwrap();
        (upstream.auth_info, upstream.default_retry) = (Default::default(), false);
        let state = Arc::new(State {
            upstream: upstream.try_into().unwrap(),
            calls: Mutex::default(),
            planned: Mutex::default(),
            connections: AtomicUsize::new(0),
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        Self { url, _server: AbortOnDropHandle::new(tokio::spawn(serve(listener, state.clone()))), state }
    }

    /// Befalls the next such call, once.
    pub fn plan(&self, method: &'static str, path_end: &'static str, mishap: Mishap) {
        self.state.planned.lock().unwrap().push((method, path_end, mishap));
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
    let body = body.collect().await?.to_bytes();
    let call = Call {
        at,
        method: head.method.to_string(),
        path: head.uri.path().to_owned(),
        query: head.uri.query().unwrap_or_default().to_owned(),
        body: String::from_utf8(body.to_vec())?,
    };
    let mishap = {
        let mut planned = state.planned.lock().unwrap();
        let due = planned.iter().position(|(method, path_end, _)| call.is(method, path_end));
        due.map(|index| planned.remove(index).2)
    };
    state.calls.lock().unwrap().push(call);
    head.headers.remove(header::HOST);
    head.headers.remove(header::CONTENT_LENGTH);
    let forward = |body: Body| state.upstream.send(Request::from_parts(head, body));
    let overload = |code: u16, seconds: u64| {
        Response::builder().status(code).header(header::RETRY_AFTER, seconds).body(Body::empty())
    };
    Ok(match mishap {
        None => forward(body.into()).await?,
        Some(Mishap::Refuse { code, message }) => {
            let status = json!({"kind": "Status", "code": code, "message": message});
            Response::builder().status(code).body(status.to_string().into_bytes().into())?
        }
        Some(Mishap::Overload { code, retry_after }) => overload(code, retry_after)?,
        Some(Mishap::LoseReply) => forward(body.into()).await.map(|_| overload(503, 0))??,
        Some(Mishap::HangUp) => forward(body.into()).await.map(|_| Err(anyhow::anyhow!("hanging up")))??,
        Some(Mishap::Hold(released)) => {
            let _ = released.await;
            forward(body.into()).await?
        }
        Some(Mishap::Mutate(change)) => {
            let mut object = serde_json::from_slice(&body)?;
            change(&mut object);
            forward(object.to_string().into_bytes().into()).await?
        }
    })
}
