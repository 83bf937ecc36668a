use std::path::Path;
use std::time::Duration;

use super::*;
use crate::service::Service;

const AUTH: &str = "auth: {auth_url: 'https://id.test', username: u, password: p, project_name: ci}";

/// Searches the directories `a` and `b`. `$ROOT` in a variable is their parent.
fn find(
    files: &[(&str, &str)],
    variables: &[(&str, &str)],
    name: Option<&str>,
    region: Option<&str>,
) -> Result<Cloud, String> {
    let root = tempfile::tempdir().unwrap();
    let directories = ["a", "b"].map(|name| root.path().join(name)).to_vec();
    directories.iter().for_each(|directory| std::fs::create_dir(directory).unwrap());
    files.iter().for_each(|(path, text)| std::fs::write(root.path().join(path), text).unwrap());
    let root = root.path().to_str().unwrap();
    let variables = variables.iter().map(|(name, value)| (name.to_string(), value.replace("$ROOT", root)));
    let surroundings = Surroundings { variables: variables.collect(), directories, excluded: None };
    Cloud::find_in(&surroundings, name, region).map_err(|why| why.replace(root, ""))
}

fn in_file(text: &str) -> Result<Cloud, String> {
    find(&[("a/clouds.yaml", text)], &[], None, None)
}

pub(super) fn cloud(keys: &str, region: Option<&str>) -> Result<Cloud, String> {
    find(&[("a/clouds.yaml", &format!("clouds: {{sky: {{{AUTH}, {keys}}}}}"))], &[], None, region)
}

fn credentials(cloud: &Cloud) -> String {
    let pairs = cloud.access.credentials.iter().map(|(key, value)| format!("{key}={}", value.expose()));
    Vec::from_iter(pairs).join(" ")
}

#[test]
fn directories_are_searched_in_the_sdks_order() {
    let variables =
        [("HOME", "/home/ci"), ("XDG_CONFIG_DIRS", "/one:/two")].map(|(a, b)| (a.into(), b.into()));
    let expected = [".", "/home/ci/.config/openstack", "/one/openstack", "/two/openstack", "/etc/openstack"];
    assert_eq!(Surroundings::with_usual_directories(variables.into()).directories, expected.map(Path::new));
}

#[test]
fn only_the_first_file_is_read() {
    let [one, two, three] = ["one", "two", "three"].map(|name| format!("clouds: {{{name}: {{{AUTH}}}}}"));
    let files = [("a/clouds.json", &*one), ("b/clouds.yaml", &two), ("other", &three)];
    let named = |path| find(&files, &[("OS_CLIENT_CONFIG_FILE", path)], None, None).unwrap().name;
    assert_eq!([named("$ROOT/other"), named("$ROOT/absent")], ["three", "one"]);
    let refusal = find(&files, &[], Some("two"), None).unwrap_err();
    assert_eq!(refusal, "there is no cloud two; the clouds in /a/clouds.json are one");
    let refusal = find(&[], &[], Some("two"), None).unwrap_err();
    assert_eq!(refusal, "there is no cloud two; no clouds.yaml was found in /a, /b");
}

#[test]
fn secrets_are_merged_in_as_written_and_never_printed() {
    let clouds = format!("clouds: {{sky: {{{AUTH}}}}}");
    let files = [("a/clouds.yaml", &*clouds), ("b/secure.yml", "clouds: {sky: {auth: {password: 0123}}}")];
    let cloud = find(&files, &[], None, None).unwrap();
    assert_eq!(credentials(&cloud), "password=0123 project_name=ci username=u");
    assert!(!format!("{cloud:?}").contains("0123"));
    for password in ["!!int hunter2", "*hunter2", "{hunter2}", "[hunter2", "'hunter2", "&hunter2", "@hunter2"]
    {
        let auth = format!("auth_url: http://id.test\n   username: u\n   password: {password}");
        let refusal = in_file(&format!("clouds:\n sky:\n  auth:\n   {auth}\n")).unwrap_err();
        assert!(!refusal.contains("hunter2"), "{refusal}");
    }
}

#[test]
fn variables_form_a_cloud_of_their_own() {
    let clouds = format!("clouds: {{sky: {{{AUTH}}}, sea: {{{AUTH}}}}}");
    let files = [("a/clouds.yaml", &*clouds)];
    let mut variables = vec![
        ("OS_AUTH_URL", "https://env.test"),
        ("OS_TOKEN", "t"),
        ("OS_TENANT_NAME", "old"),
        ("OS_DOMAIN_NAME", "d"),
    ];
    let cloud = find(&files, &variables, None, None).unwrap();
    assert_eq!((&*cloud.name, cloud.access.auth_type), ("envvars", "v3token"));
    assert_eq!(credentials(&cloud), "project_domain_name=d project_name=old token=t user_domain_name=d");
    variables.push(("OS_CLOUD", "sea"));
    assert_eq!(
        credentials(&find(&files, &variables, None, None).unwrap()),
        "password=p project_name=ci username=u"
    );
    variables.push(("OS_CLOUD_NAME", "mine"));
    assert_eq!(find(&files, &variables, Some("mine"), None).unwrap().access.auth_type, "v3token");
    let refusal = find(&files, &[("OS_REGION_NAME", "r")], None, None).unwrap_err();
    assert_eq!(refusal, "the provider names no cloud; the clouds in /a/clouds.yaml are sky, sea");
}

#[test]
fn a_region_brings_its_own_values() {
    let keys = "regions: [north, {name: south, values: {private: yes, networks: [{name: n, routes_externally: true, \
                routes_ipv6_externally: false}]}}]";
    let first = cloud(keys, None).unwrap();
    assert_eq!(
        (first.private, first.access.routes[&Service::Compute].region.as_deref()),
        (false, Some("north"))
    );
    let south = cloud(keys, Some("south")).unwrap();
    let hint = NetworkHint { name: "n".into(), routes_ipv4_externally: true, ..NetworkHint::default() };
    assert_eq!((south.private, south.networks), (true, vec![hint]));
    let refusal = cloud(keys, Some("South")).unwrap_err();
    assert_eq!(refusal, "cloud sky: there is no region South; the regions are north, south");
}

#[test]
fn profiles_come_from_the_sites_file_or_are_built_in() {
    let with = |profile: &str, region| {
        let clouds = format!("clouds: {{sky: {{profile: {profile}, auth: {{token: t, project_id: p}}}}}}");
        let public = "public-clouds: {ovh: {auth: {auth_url: 'https://own.test'}}}";
        find(&[("a/clouds.yaml", &clouds), ("b/clouds-public.yaml", public)], &[], None, region)
    };
    let ovh = with("ovh", None).unwrap();
    assert_eq!((ovh.access.auth_url.as_str(), ovh.floating_ips), ("https://own.test/", true));
    assert!(!with("vexxhost", Some("any")).unwrap().floating_ips);
    assert_eq!(
        with("otc", Some("eu-nl")).unwrap().access.auth_url.host_str(),
        Some("iam.eu-nl.otc.t-systems.com")
    );
    assert!(
        with("ohv", None)
            .unwrap_err()
            .starts_with("cloud sky: there is no profile ohv; the profiles are auro,")
    );
    assert_eq!(cloud("profile: ohv", None), cloud("", None));
}

#[test]
fn services_have_their_own_routes() {
    let keys = "endpoint-type: internalURL, image_interface: admin, has_network: false, api_timeout: 1.5, \
                volume_endpoint_override: 'http://v.test/v3', rate_limit: {compute: 4, block-storage: 0.5}";
    let Connection { routes, timeout, .. } = Cloud::with(keys).access;
    let seen =
        routes.values().map(|it| (&*it.interfaces[0], it.url.is_some(), it.gap.map(|gap| gap.as_millis())));
    let expected = [
        ("internal", false, Some(250)),
        ("admin", false, None),
        ("internal", true, Some(2000)),
        ("internal", false, None),
    ];
    assert_eq!((Vec::from_iter(seen), timeout), (expected.to_vec(), Some(Duration::from_millis(1500))));
    let routes = Cloud::with("rate_limit: 1e-320").access.routes;
    assert!(routes.values().all(|route| route.gap == Some(Duration::from_secs(86_400))));
}

#[test]
fn switches_are_read_in_all_their_forms() {
    for (keys, floating_ips) in
        [("", true), ("floating_ip_source: None", false), ("floating_ip_source: null", false)]
    {
        assert_eq!(Cloud::with(keys).floating_ips, floating_ips, "{keys}");
    }
    for (keys, verify, cacert) in [
        ("", true, None),
        ("verify: 'False'", false, None),
        ("insecure: on", false, None),
        ("verify: /ca", true, Some("/ca")),
    ] {
        let access = Cloud::with(keys).access;
        assert_eq!(
            (access.verify, access.cacert.as_ref().and_then(|it| it.1.to_str())),
            (verify, cacert),
            "{keys}"
        );
    }
    assert!(
        in_file(&format!("{{client: {{force_ipv4: true}}, clouds: {{sky: {{{AUTH}}}}}}}"))
            .unwrap()
            .force_ipv4
    );
}

#[test]
fn a_bad_key_is_named() {
    for (keys, why) in [
        ("private: maybe", "private must be true or false"),
        ("rate_limit: {compute: -1}", "rate_limit.compute must be a number from 0"),
        ("networks: [lan]", "an entry of networks has no name"),
        ("networks: lan", "networks must be a list"),
        ("compute_endpoint_override: nova:8774", "compute_endpoint_override must be a URL"),
        (
            "auth_type: v3applicationcredential",
            "auth.application_credential_id or auth.application_credential_name",
        ),
        ("auth_type: v3totp", "auth_type v3totp is not supported"),
        ("interface: [[public]]", "interface must be a list of texts"),
    ] {
        let refusal = cloud(keys, None).unwrap_err();
        assert!(refusal.starts_with(&format!("cloud sky: {why}")), "{refusal}");
    }
}

#[test]
fn a_bundle_from_the_environment_counts_only_without_a_cacert() {
    let variables = [("REQUESTS_CA_BUNDLE", "/bundle"), ("HOME", "/home/ci")];
    for (keys, expected) in
        [("", ("REQUESTS_CA_BUNDLE", "/bundle")), ("cacert: ~/ca", ("cacert", "/home/ci/ca"))]
    {
        let text = format!("{{client: {{broken-ipv6: true}}, clouds: {{sky: {{{AUTH}, {keys}}}}}}}");
        let cloud = find(&[("a/clouds.yaml", &text)], &variables, None, None).unwrap();
        assert_eq!((cloud.access.cacert, cloud.force_ipv4), (Some((expected.0, expected.1.into())), true));
    }
}
