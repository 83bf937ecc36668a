//! Which calls go through a proxy. The variables are read by kubectl's rules, which are Go's, or by openstacksdk's.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use url::{Host, Url};

#[derive(Clone, PartialEq)]
pub struct Proxy {
    pub(crate) url: Url,
    /// The variable or key that names it.
    source: String,
}

impl Proxy {
    fn parse(source: &str, text: &str) -> Result<Self, String> {
        let text =
            if text.contains("://") { text.trim().to_owned() } else { format!("http://{}", text.trim()) };
        let is_usable =
            |url: &Url| url.has_host() && ["http", "https", "socks5", "socks5h"].contains(&url.scheme());
        // The text may hold a password.
        let unusable = || {
            format!(
                "{source} must be the URL of an http, https or socks5 proxy, without quotes, and with any password percent-encoded"
            )
        };
        Ok(Self {
            url: Url::parse(&text).ok().filter(is_usable).ok_or_else(unusable)?,
            source: source.to_owned(),
        })
    }
}

/// Without its password.
impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = &self.url[url::Position::BeforeHost..url::Position::AfterPort];
        write!(f, "the proxy {}://{address} that {} names", self.url.scheme(), self.source)
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Whose reading of the variables to follow.
#[derive(Clone, Copy, PartialEq)]
pub enum ProxyRules {
    Kubectl,
    /// The lower-case variable wins, `ALL_PROXY` serves both schemes, and `.example.org` covers `example.org` too.
    Python,
}

/// The default has no proxy. One that cannot be used fails only the calls that need it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Proxies {
    http: Option<Result<Proxy, String>>,
    https: Option<Result<Proxy, String>>,
    /// The entries of `NO_PROXY`. `None` if there is no exception, not even for loopback.
    exceptions: Option<Vec<String>>,
}

impl Proxies {
    /// Reads `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`, in either case.
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>, rules: ProxyRules) -> Self {
        let is_python = rules == ProxyRules::Python;
        let either_case = |name: &str| {
            let set = |name: String| variable(&name).filter(|it| !it.trim().is_empty()).map(|it| (name, it));
            let (upper, lower) = (set(name.to_owned()), set(name.to_lowercase()));
            if is_python { lower.or(upper) } else { upper.or(lower) }
        };
        let proxy = |name| {
            either_case(name)
                .or_else(|| either_case("ALL_PROXY").filter(|_| is_python))
                .map(|(name, it)| Proxy::parse(&name, &it))
        };
        let list = either_case("NO_PROXY").unwrap_or_default().1.to_lowercase();
        let exceptions =
            list.split(',').map(str::trim).map(|it| if is_python { it.trim_start_matches('.') } else { it });
        let exceptions = exceptions.filter(|it| !it.is_empty()).map(str::to_owned);
        Self {
            http: proxy("HTTP_PROXY"),
            https: proxy("HTTPS_PROXY"),
            exceptions: Some(exceptions.collect()),
        }
    }

    /// Sends every call through the proxy that the key `source` names.
    pub fn always(source: &str, url: &str) -> Self {
        let proxy = Some(Proxy::parse(source, url));
        Self { http: proxy.clone(), https: proxy, exceptions: None }
    }

    /// The proxy for a call to `target`, if it needs one.
    pub fn choose(&self, target: &Url) -> Result<Option<&Proxy>, String> {
        let proxy = if target.scheme() == "https" { &self.https } else { &self.http };
        let is_excepted =
            |entries: &Vec<String>| is_loopback(target) || entries.iter().any(|it| covers(it, target));
        let proxy = proxy.as_ref().filter(|_| !self.exceptions.as_ref().is_some_and(is_excepted));
        proxy.map(|it| it.as_ref().map_err(Clone::clone)).transpose()
    }
}

fn address(target: &Url) -> Option<IpAddr> {
    match target.host()? {
        Host::Ipv4(ip) => Some(ip.into()),
        Host::Ipv6(ip) => Some(ip.into()),
        Host::Domain(_) => None,
    }
}

fn is_loopback(target: &Url) -> bool {
    target.domain() == Some("localhost") || address(target).is_some_and(|ip| ip.is_loopback())
}

/// Whether an entry of `NO_PROXY` covers the target.
fn covers(entry: &str, target: &Url) -> bool {
    let port = target.port_or_known_default().unwrap_or_default();
    if let Some(ip) = address(target) {
        return entry == "*"
            || entry.parse::<IpNet>().is_ok_and(|network| network.contains(&ip))
            || entry.parse() == Ok(ip)
            || entry.parse() == Ok(SocketAddr::new(ip, port));
    }
    let (name, host) =
        (entry.strip_suffix(&format!(":{port}")).unwrap_or(entry), target.domain().unwrap_or_default());
    // With a leading dot, only the names below it.
    let parent = name.strip_prefix("*.").or(name.strip_prefix('.')).unwrap_or(name);
    entry == "*" || host == name || host.ends_with(&format!(".{parent}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choice(variables: &[(&str, &str)], target: &str) -> Result<Option<String>, String> {
        let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        Ok(Proxies::from_variables(variable, ProxyRules::Kubectl)
            .choose(&target.parse().unwrap())?
            .map(Proxy::to_string))
    }

    #[test]
    fn no_proxy_follows_kubectl() {
        for (list, target, is_direct) in [
            ("", "api.example.org", false),
            ("", "localhost:6443", true),
            ("", "127.0.0.2", true),
            (",", "api.example.org", false),
            ("*", "10.0.0.1", true),
            ("other.test, Example.org,", "api.example.org", true),
            ("example.org", "example.org", true),
            ("example.org", "badexample.org", false),
            (".example.org", "example.org", false),
            ("*.example.org", "api.example.org", true),
            ("example.org:6443", "api.example.org:6443", true),
            ("example.org:6443", "api.example.org", false),
            ("10.0.0.0/8", "10.96.0.1", true),
            ("10.0.0.0/8", "11.0.0.1", false),
            ("0.1", "10.96.0.1", false),
            ("10.96.0.1:443", "10.96.0.1", true),
            ("fd00::1", "[fd00::1]:6443", true),
        ] {
            let chosen =
                choice(&[("HTTPS_PROXY", "squid:3128"), ("no_proxy", list)], &format!("https://{target}"));
            assert_eq!(chosen.unwrap().is_none(), is_direct, "{target} with {list}");
        }
    }

    #[test]
    fn python_prefers_lower_case_and_ignores_a_leading_dot() {
        let variables =
            [("ALL_PROXY", "upper"), ("all_proxy", "lower"), ("NO_PROXY", "a.test"), ("no_proxy", ".b.test")];
        let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        let proxies = Proxies::from_variables(variable, ProxyRules::Python);
        let host =
            |target: &str| proxies.choose(&target.parse().unwrap()).unwrap().and_then(|it| it.url.host_str());
        assert_eq!(["https://a.test", "https://b.test"].map(host), [Some("lower"), None]);
    }

    #[test]
    fn a_proxy_is_named_with_its_variable_and_without_its_password() {
        let variables = [
            ("HTTPS_PROXY", ""),
            ("https_proxy", "http://me:hunter2@squid:3128/"),
            ("HTTP_PROXY", "ftp://x"),
        ];
        let named = choice(&variables, "https://api.test").unwrap().unwrap();
        assert_eq!(named, "the proxy http://squid:3128 that https_proxy names");
        assert!(choice(&variables, "http://api.test").unwrap_err().starts_with("HTTP_PROXY must be the URL"));
    }
}
