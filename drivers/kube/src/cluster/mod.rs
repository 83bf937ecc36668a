//! One provider's client for its API server.
//!
//! kube builds the requests, but they are sent from here, because its `Api` hides the `Retry-After` header.

mod discovery;
mod fault;
mod lean;
mod login;
mod restart;
mod trial;

use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use http::StatusCode;
use http_body_util::BodyExt;
use kube::api::{DeleteParams, GetParams, ListParams, PostParams, WatchEvent, WatchParams};
use kube::core::{ObjectList, TypeMeta};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;
use slipway_driver::{Calls, Progress, Secret, lock};
use slipway_http::{Body, read_body};
use tokio::io::AsyncBufReadExt;
use tokio::sync::Mutex;
use tokio::time::Instant;
use tokio_util::io::StreamReader;

pub(crate) use self::fault::is_verdict;
pub use self::fault::{Fault, ROLES_ARRIVE_WITHIN, STOCK_ACCOUNTS};
use self::lean::Lean;
pub use self::login::Endpoint;
use self::login::Login;
pub(crate) use self::login::kubeconfig;
use self::restart::Restart;
use crate::object::{Collection, Manifest, Object};
use crate::polling;

const PAGE_SIZE: u32 = 500;

pub struct Listing {
    pub objects: Vec<Object>,
    /// A watch from here misses nothing.
    pub version: String,
}

pub struct Ensured {
    pub object: Object,
    /// Whether this call made it.
    pub is_new: bool,
}

pub struct Cluster {
    context: Option<String>,
    calls: Calls,
    login: Mutex<Option<Arc<Login>>>,
    last_url: std::sync::Mutex<Option<String>>,
    restart: std::sync::Mutex<Restart>,
}

impl Cluster {
    /// Credentials are read on first use, and again after the server was unreachable or refused them.
    pub fn new(context: Option<String>, calls: Calls) -> Self {
        Self {
            context,
            calls,
            login: Mutex::default(),
            last_url: Default::default(),
            restart: Default::default(),
        }
    }

    pub async fn endpoint(&self) -> Result<Endpoint, Fault> {
        Ok(self.login().await?.endpoint().await)
    }

    pub async fn url(&self) -> Result<String, Fault> {
        Ok(self.login().await?.url().to_owned())
    }

    /// The server of the latest login, for callers that cannot wait. There is one after any probe.
    pub fn last_url(&self) -> Option<String> {
        lock(&self.last_url).clone()
    }

    /// The bearer token that a call would carry now, if any.
    pub async fn own_token(&self) -> Result<Option<Secret>, Fault> {
        let login = self.login().await?;
        // A credential plugin needs a deadline.
        let token = self.calls.run(|| async { login.token().await.map_err(Fault::Unreachable) }).await;
        token.unwrap_or_else(|late| Err(Fault::Unreachable(late.to_string())))
    }

    /// The server's URL, and any proxy on the way to it.
    pub async fn route(&self) -> Result<(String, String), Fault> {
        let login = self.login().await?;
        Ok((login.url().to_owned(), login.way()))
    }

    /// Fails unless the server knows who we are. Whether we may read the collection doesn't matter.
    pub async fn check_login(&self, collection: &Collection) -> Result<(), Fault> {
        let request = collection.request().list_metadata(&ListParams::default().limit(1))?;
        match self.fetch::<IgnoredAny>(request).await {
            Err(fault) if !fault.is_denied() => Err(fault),
            _ => Ok(()),
        }
    }

    pub async fn get(&self, collection: &Collection, name: &str) -> Result<Option<Object>, Fault> {
        let found = self.fetch(collection.request().get(name, &GetParams::default())?).await;
        unless_missing(found.map(|Lean(object)| object))
    }

    /// Reads every page. An empty selector selects everything.
    pub async fn list(&self, collection: &Collection, selector: &str) -> Result<Listing, Fault> {
        self.list_where(collection, ListParams::default().labels(selector)).await
    }

    /// As [`Self::list`], with selectors of any kind.
    pub async fn list_where(&self, collection: &Collection, params: ListParams) -> Result<Listing, Fault> {
        let mut params = params.limit(PAGE_SIZE);
        let mut objects = Vec::new();
        loop {
            let page: ObjectList<Lean> = self.fetch(collection.request().list(&params)?).await?;
            // The items of a list do not say what they are.
            let types = TypeMeta {
                api_version: collection.kind.api_version.clone(),
                kind: collection.kind.kind.clone(),
            };
            objects
                .extend(page.items.into_iter().map(|Lean(it)| Object { types: Some(types.clone()), ..it }));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(Listing { objects, version: page.metadata.resource_version.unwrap_or_default() });
            }
        }
    }

    /// Reads a path that is no collection of stored objects. Its parts must be escaped already.
    pub async fn read_path<T: DeserializeOwned>(&self, path: &str) -> Result<T, Fault> {
        let request = http::Request::get(path).body(Vec::new());
        self.fetch(request.map_err(|error| Fault::Unsendable(error.to_string()))?).await
    }

    pub async fn create(&self, manifest: &Manifest) -> Result<Object, Fault> {
        let body = manifest.body.to_string().into_bytes();
        let Lean(created) =
            self.fetch(manifest.collection.request().create(&PostParams::default(), body)?).await?;
        Ok(created)
    }

    /// Creates the object, or returns the one of that name that exists, whoever made it.
    ///
    /// Refusals that pass by themselves, such as those of a new namespace, are waited out.
    pub async fn ensure(&self, manifest: &Manifest, progress: &Progress) -> Result<Ensured, Fault> {
        let mut retries = polling::retries();
        loop {
            match self.create(manifest).await {
                Err(fault) if fault.is_already_exists() => {
                    if let Some(object) = self.get(&manifest.collection, &manifest.name).await? {
                        return Ok(Ensured { object, is_new: false });
                    }
                }
                Err(fault) if retries.paused() < fault.passes_within() => {
                    progress.waiting_for(fault.awaited(), fault.to_string())
                }
                outcome => return outcome.map(|object| Ensured { object, is_new: true }),
            }
            retries.pause().await;
        }
    }

    /// As [`Self::ensure`], with an error that names the object.
    pub async fn make(&self, manifest: &Manifest, progress: &Progress) -> slipway_driver::Result<Ensured> {
        self.ensure(manifest, progress).await.map_err(|fault| fault.during(format!("creating {manifest}")))
    }

    /// Starts the deletion, and tells whether there was anything to delete.
    pub async fn delete(
        &self,
        collection: &Collection,
        name: &str,
        how: &DeleteParams,
    ) -> Result<bool, Fault> {
        Ok(unless_missing(self.fetch::<IgnoredAny>(collection.request().delete(name, how)?).await)?.is_some())
    }

    /// Only the start of a watch counts as a call, and has a deadline.
    pub async fn watch(
        &self,
        collection: &Collection,
        params: &WatchParams,
        version: &str,
    ) -> Result<BoxStream<'static, Result<WatchEvent<Object>, Fault>>, Fault> {
        let body = self.call(collection.request().watch(params, version)?, async |body| Ok(body)).await?;
        let lines = StreamReader::new(body.into_data_stream().map_err(std::io::Error::other)).lines();
        let events = stream::try_unfold(lines, async |mut lines| {
            let line = lines.next_line().await.map_err(|error| Fault::unreachable(&error))?;
            line.map(|line| Ok((event(line.as_bytes())?, lines))).transpose()
        });
        Ok(events.boxed())
    }

    async fn fetch<T: DeserializeOwned>(&self, request: http::Request<Vec<u8>>) -> Result<T, Fault> {
        let read = |body: Body| async { read_body(body).await.map_err(Fault::Unreachable) };
        // Boxed, or every launch would carry room for its calls while it only waits.
        parse(&Box::pin(self.call(request, read)).await?)
    }

    /// Every request goes through here. `read` runs within the call's deadline.
    async fn call<T, F>(&self, request: http::Request<Vec<u8>>, read: impl Fn(Body) -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let exchange = || async {
            let login = self.login().await?;
            let outcome = async { read(send(&login, request.clone()).await?).await }.await;
            match outcome {
                Err(Fault::Unreachable(cause)) => {
                    self.forget(&login).await;
                    Err(Fault::Unreachable(format!("{}: {cause}", login.url())))
                }
                Err(fault) if fault.is_about_login() => {
                    login.discard_credential();
                    self.forget(&login).await;
                    Err(Fault::Unreachable(format!("{} refuses the login: {fault}", login.url())))
                }
                outcome => outcome,
            }
        };
        let outcome =
            self.calls.run(exchange).await.unwrap_or_else(|late| Err(Fault::Unreachable(late.to_string())));
        lock(&self.restart).judge(outcome, Instant::now())
    }

    async fn login(&self) -> Result<Arc<Login>, Fault> {
        let mut current = self.login.lock().await;
        if let Some(login) = &*current {
            return Ok(login.clone());
        }
        let (context, in_flight) = (self.context.clone(), self.calls.limits().in_flight);
        let loading = tokio::task::spawn_blocking(move || Login::load(context.as_deref(), in_flight));
        let login = loading.await.map_err(|error| Fault::unreachable(&error))?.map_err(Fault::Unreachable)?;
        *lock(&self.last_url) = Some(login.url().to_owned());
        Ok(current.insert(Arc::new(login)).clone())
    }

    /// Many calls fail together, and only the first may discard what is current.
    async fn forget(&self, failed: &Arc<Login>) {
        self.login.lock().await.take_if(|current| Arc::ptr_eq(current, failed));
    }
}

async fn send(login: &Login, request: http::Request<Vec<u8>>) -> Result<Body, Fault> {
    let (head, body) = login.send(request).await.map_err(Fault::Unreachable)?.into_parts();
    if head.status.is_success() {
        return Ok(body);
    }
    Err(Fault::refused(head.status, &head.headers, &read_body(body).await.unwrap_or_default()))
}

fn event(json: &[u8]) -> Result<WatchEvent<Object>, Fault> {
    #[derive(Deserialize)]
    struct Outline<'a> {
        r#type: String,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    let Outline { r#type, object } = parse(json)?;
    let change = match &*r#type {
        "ADDED" => WatchEvent::Added,
        "MODIFIED" => WatchEvent::Modified,
        "DELETED" => WatchEvent::Deleted,
        _ => return parse(json),
    };
    parse(object.get().as_bytes()).map(|Lean(object)| change(object))
}

/// serde's own message could quote a token.
fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Fault> {
    serde_json::from_slice(json).map_err(|_| Fault::Unreachable("the answer is no Kubernetes object".into()))
}

fn unless_missing<T>(outcome: Result<T, Fault>) -> Result<Option<T>, Fault> {
    match outcome {
        Err(fault) if fault.is(StatusCode::NOT_FOUND) => Ok(None),
        outcome => outcome.map(Some),
    }
}
