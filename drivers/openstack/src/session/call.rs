//! One request to one service.

use std::fmt;

use http::Method;
use http::header::{ACCEPT, CONTENT_TYPE};
use serde_json::Value;
use url::Url;

use super::fault::Fault;
use crate::service::Service;

/// The segments of a path lie below the service's versioned endpoint, and are escaped.
#[derive(Clone)]
pub struct Call {
    pub(super) service: Service,
    pub(super) method: Method,
    path: Vec<String>,
    query: Vec<(String, String)>,
    microversion: Option<(u8, u8)>,
    body: Option<Value>,
}

impl Call {
    pub fn get(service: Service, path: &[&str]) -> Self {
        let path = path.iter().map(|segment| (*segment).to_owned()).collect();
        Self { service, method: Method::GET, path, query: Vec::new(), microversion: None, body: None }
    }

    pub fn post(service: Service, path: &[&str], body: Value) -> Self {
        Self { method: Method::POST, body: Some(body), ..Self::get(service, path) }
    }

    pub fn put(service: Service, path: &[&str], body: Value) -> Self {
        Self { method: Method::PUT, ..Self::post(service, path, body) }
    }

    pub fn delete(service: Service, path: &[&str]) -> Self {
        Self { method: Method::DELETE, ..Self::get(service, path) }
    }

    /// A key may be given more than once.
    #[must_use]
    pub fn query(mut self, key: &str, value: impl fmt::Display) -> Self {
        self.query.push((key.to_owned(), value.to_string()));
        self
    }

    #[must_use]
    pub fn microversion(self, major: u8, minor: u8) -> Self {
        Self { microversion: Some((major, minor)), ..self }
    }

    /// A call for Zun's capsules. Before this microversion, a capsule's name and labels have other keys.
    #[must_use]
    pub fn for_capsules(self) -> Self {
        self.microversion(1, 32)
    }

    pub(super) fn url(&self, endpoint: &Url) -> Result<Url, Fault> {
        // Such an id would turn a call about one resource into a call about all.
        if let Some(segment) = self.path.iter().find(|segment| matches!(segment.trim(), "" | "." | "..")) {
            return Err(Fault::Unsendable(format!("{segment:?} is no id")));
        }
        let mut url = endpoint.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(&self.path);
            if self.path.is_empty() {
                segments.push("");
            }
        }
        if !self.query.is_empty() {
            url.query_pairs_mut().extend_pairs(&self.query);
        }
        Ok(url)
    }

    pub(super) fn request(&self, url: &Url) -> (http::request::Builder, Vec<u8>) {
        let mut request = http::Request::builder()
            .method(&self.method)
            .uri(url.as_str())
            .header(ACCEPT, "application/json");
        if let Some((major, minor)) = self.microversion {
            request = request.header("OpenStack-API-Version", format!("{} {major}.{minor}", self.service));
            if self.service == Service::Compute {
                // The only one that Nova knows before 2.27.
                request = request.header("X-OpenStack-Nova-API-Version", format!("{major}.{minor}"));
            }
        }
        match &self.body {
            Some(body) => (request.header(CONTENT_TYPE, "application/json"), body.to_string().into_bytes()),
            None => (request, Vec::new()),
        }
    }
}

/// Where the next page of a listing starts.
///
/// Only the marker is taken from the link: behind a proxy, links often name a host that we cannot reach.
pub(super) fn next_marker(page: &Value, key: &str) -> Result<Option<String>, Fault> {
    let mut links = page[format!("{key}_links")].as_array().into_iter().flatten();
    let link = links.find(|link| link["rel"] == "next").map_or(&page["next"], |link| &link["href"]);
    let Some(link) = link.as_str().filter(|link| !link.is_empty()) else { return Ok(None) };
    let query = link.split_once('?').unwrap_or_default().1;
    let marker = url::form_urlencoded::parse(query.as_bytes()).filter(|(name, _)| name == "marker").last();
    let marker =
        marker.ok_or_else(|| Fault::Garbled(format!("the link to the next page of {key} has no marker")))?;
    Ok(Some(marker.1.into_owned()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_stays_text_in_a_url() {
        let endpoint = Url::parse("https://nova.test/v2.1/").unwrap();
        let call = Call::get(Service::Compute, &["servers", "a/../b?c"]).query("name", "x&y=z");
        assert_eq!(
            call.url(&endpoint).unwrap().as_str(),
            "https://nova.test/v2.1/servers/a%2F..%2Fb%3Fc?name=x%26y%3Dz"
        );
        for id in ["", ".", ".."] {
            assert!(Call::delete(Service::Compute, &["servers", id]).url(&endpoint).is_err(), "{id}");
        }
    }

    #[test]
    fn each_services_paging_is_understood() {
        let previous = json!({"rel": "previous", "href": "http://x/?marker=a"});
        for (page, marker) in [
            (
                json!({"it_links": [previous, {"rel": "next", "href": "http://x/?limit=1&marker=b%20"}]}),
                Some("b "),
            ),
            (json!({"it_links": [previous]}), None),
            (json!({"next": "/v2/images?marker=c"}), Some("c")),
            (json!({"next": null}), None),
        ] {
            assert_eq!(next_marker(&page, "it").unwrap().as_deref(), marker, "{page}");
        }
        assert!(next_marker(&json!({"next": "/v2/images?page=2"}), "it").is_err());
    }
}
