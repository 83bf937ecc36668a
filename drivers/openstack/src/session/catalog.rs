//! Picks each service's endpoint.

use std::collections::BTreeSet;

use url::Url;

use super::Service;
use crate::clouds::Route;

/// One line of Keystone's catalog.
pub(super) struct Entry {
    pub service_type: String,
    pub name: String,
    pub region: Option<String>,
    pub interface: String,
    pub url: Url,
}

/// The URL that the service's paths start from, if the cloud has the service.
pub(super) fn endpoint(catalog: &[Entry], service: Service, route: &Route, project: &str) -> Option<Url> {
    let suits = |entry: &&Entry| {
        (route.region.is_none() || route.region == entry.region)
            && route.name.as_ref().is_none_or(|name| *name == entry.name)
    };
    let of_type = |wanted: &String| {
        let mut interfaces = route.interfaces.iter();
        interfaces.find_map(|interface| {
            catalog.iter().filter(suits).find(|it| it.service_type == *wanted && it.interface == *interface)
        })
    };
    let listed = route.url.as_ref().or_else(|| Some(&route.types.iter().find_map(of_type)?.url))?;
    let path = listed.path().replace("%(project_id)s", project).replace("%(tenant_id)s", project);
    let url = versioned(&with_path(listed, path.split('/')), service.version());
    // Cinder needs the project in the path before Yoga, and takes it ever since.
    let lacks_project = service == Service::Volume && url == version_root(&url);
    Some(if lacks_project { with_path(&url, segments(&url).chain([project])) } else { url })
}

/// The regions that offer any of these routes' services, in the order of the routes and then of the catalog.
pub(super) fn regions<'a>(catalog: &'a [Entry], routes: impl Iterator<Item = &'a Route>) -> Vec<&'a str> {
    let offering = routes.flat_map(|route| {
        catalog
            .iter()
            .filter(|it| route.interfaces.contains(&it.interface) && route.types.contains(&it.service_type))
    });
    let mut seen = BTreeSet::new();
    offering.filter_map(|entry| entry.region.as_deref()).filter(|name| seen.insert(*name)).collect()
}

/// Why nothing at all can be found on this route, if that is so.
pub(super) fn mismatch(catalog: &[Entry], route: &Route) -> Option<String> {
    let lacks = |what: &str, wanted: &str, known: BTreeSet<&str>| {
        let names = Vec::from_iter(known.iter().copied()).join(", ");
        (!known.contains(wanted)).then(|| format!("the catalog has no {what} {wanted}, only {names}"))
    };
    let regions = catalog.iter().filter_map(|entry| entry.region.as_deref()).collect();
    let region = route.region.as_ref().and_then(|region| lacks("region", region, regions));
    let interfaces = BTreeSet::from_iter(catalog.iter().map(|it| &*it.interface));
    let has_none = route.interfaces.iter().all(|it| !interfaces.contains(&**it));
    region.or_else(|| lacks("interface", &route.interfaces.join(" or "), interfaces).filter(|_| has_none))
}

/// Adds `version` to a URL that names none.
pub(super) fn versioned(url: &Url, version: &str) -> Url {
    with_path(url, segments(url).chain((!segments(url).any(is_version)).then_some(version)))
}

/// Cuts off what follows the version, such as a project's id.
pub(super) fn version_root(url: &Url) -> Url {
    let all = Vec::from_iter(segments(url));
    let length = all.iter().rposition(|segment| is_version(segment)).map_or(all.len(), |at| at + 1);
    with_path(url, all.into_iter().take(length))
}

fn is_version(segment: &str) -> bool {
    segment.strip_prefix('v').is_some_and(|number| number.split('.').all(|part| part.parse::<u8>().is_ok()))
}

fn segments(url: &Url) -> impl Iterator<Item = &str> {
    url.path().split('/').filter(|segment| !segment.is_empty())
}

/// The result ends in a slash.
fn with_path<'a>(url: &Url, segments: impl Iterator<Item = &'a str>) -> Url {
    let mut url = url.clone();
    url.set_path(&Vec::from_iter(segments.chain([""])).join("/"));
    url
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clouds::Cloud;

    fn catalog() -> Vec<Entry> {
        let entry = |(service_type, region, interface, url): (&str, &str, &str, &str)| Entry {
            service_type: service_type.into(),
            name: "any".into(),
            region: Some(region.into()),
            interface: interface.into(),
            url: url.parse().unwrap(),
        };
        Vec::from(
            [
                ("compute", "north", "public", "http://n/v2.1/p1"),
                ("compute", "south", "internal", "http://si/compute"),
                ("compute", "south", "public", "http://s/v2.1"),
                ("network", "north", "public", "http://n:9696/"),
                ("volumev2", "north", "public", "http://n/v2/p1"),
                ("volumev3", "north", "public", "http://n/volume/v3"),
            ]
            .map(entry),
        )
    }

    #[test]
    fn endpoints_are_chosen_and_completed() {
        use Service::*;
        for (keys, service, expected) in [
            ("", Compute, Some("http://n/v2.1/p1/")),
            ("region_name: south", Compute, Some("http://s/v2.1/")),
            ("region_name: south, interface: internal", Compute, Some("http://si/compute/v2.1/")),
            ("region_name: south, interface: [internal, public]", Compute, Some("http://si/compute/v2.1/")),
            ("region_name: north, interface: [internal, public]", Compute, Some("http://n/v2.1/p1/")),
            ("volume_endpoint_override: 'http://o/v3/%(project_id)s'", Volume, Some("http://o/v3/p1/")),
            ("compute_region_name: south", Compute, Some("http://s/v2.1/")),
            ("compute_service_name: other", Compute, None),
            ("", Network, Some("http://n:9696/v2.0/")),
            ("region_name: south", Network, None),
            ("", Volume, Some("http://n/volume/v3/p1/")),
            ("volume_service_type: volumev2", Volume, Some("http://n/v2/p1/")),
            ("image_endpoint_override: 'http://o/'", Image, Some("http://o/v2/")),
        ] {
            let url = endpoint(&catalog(), service, &Cloud::with(keys).access.routes[&service], "p1");
            assert_eq!(url.as_ref().map(Url::as_str), expected, "{service} with {keys}");
        }
    }

    #[test]
    fn an_unknown_region_or_interface_names_those_that_exist() {
        let with = |keys| mismatch(&catalog(), &Cloud::with(keys).access.routes[&Service::Compute]);
        assert_eq!(with("region_name: east").unwrap(), "the catalog has no region east, only north, south");
        assert_eq!(
            with("interface: admin").unwrap(),
            "the catalog has no interface admin, only internal, public"
        );
        assert_eq!(with("region_name: south"), None);
    }
}
