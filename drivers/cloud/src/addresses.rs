//! Which of a node's addresses go into its record, and which one a job connects to.
//!
//! The rules are openstacksdk's, except that no address is probed to choose among equals.

use std::net::{IpAddr, Ipv4Addr};

use slipway_driver::{Error, ErrorKind, NodeInfo, Result};

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub ip: IpAddr,
    /// Its name.
    pub network: String,
    pub floating: bool,
    pub mac: Option<String>,
}

/// What the choice depends on besides the addresses. Networks are given by name.
#[derive(Clone, Debug, Default)]
pub struct Routing {
    pub external: Vec<String>,
    pub internal: Vec<String>,
    pub default_interface: Option<String>,
    /// Jobs connect to the private address.
    pub private: bool,
    pub force_ipv4: bool,
    /// `use_external_network: false`.
    pub no_public_ipv4: bool,
    /// `use_internal_network: false`.
    pub no_private_ipv4: bool,
    /// The launcher's host has an address beyond its own link.
    pub host_has_ipv6: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Chosen {
    pub public_ipv4: Option<IpAddr>,
    pub public_ipv6: Option<IpAddr>,
    pub private_ipv4: Option<IpAddr>,
    pub interface: Option<IpAddr>,
}

impl Routing {
    /// The `preferred` addresses, such as Nova's `accessIPv4`, win over all others.
    pub fn choose(&self, addresses: &[Address], preferred: &[IpAddr]) -> Chosen {
        let mut sorted = Vec::from_iter(addresses);
        let is_local =
            |ip| matches!(ip, IpAddr::V6(ip) if ip.is_unique_local() || ip.is_unicast_link_local());
        sorted.sort_by_key(|address| (is_local(address.ip), !address.floating));
        let (v4, v6): (Vec<_>, Vec<_>) = sorted.into_iter().partition(|address| address.ip.is_ipv4());

        let public_ipv4 = preferred.iter().copied().find(IpAddr::is_ipv4).or_else(|| self.public_ipv4(&v4));
        let public_ipv4 = public_ipv4.filter(|_| !self.no_public_ipv4);
        let public_ipv6 = preferred.iter().copied().find(IpAddr::is_ipv6).or_else(|| first(&v6, |_| true));
        let public_ipv6 = public_ipv6.filter(|_| !self.force_ipv4);
        let private_ipv4 = self.private_ipv4(&v4).filter(|_| !self.no_private_ipv4);

        let usable = |_: &IpAddr| self.host_has_ipv6 && !self.force_ipv4;
        let default = self.default_interface.as_slice();
        let interface = (on(&v6, default, |_| true).filter(usable))
            .or_else(|| on(&v4, default, |_| true))
            .or(private_ipv4.filter(|_| self.private))
            .or(public_ipv6.filter(usable))
            .or(public_ipv4);
        Chosen { public_ipv4, public_ipv6, private_ipv4, interface }
    }

    pub fn needs_floating_ip(&self, addresses: &[Address], preferred: &[IpAddr]) -> bool {
        let is_public = self.choose(addresses, preferred).public_ipv4.is_some();
        !self.private && !is_public && !addresses.iter().any(|address| address.floating)
    }

    fn public_ipv4(&self, v4: &[&Address]) -> Option<IpAddr> {
        on(v4, &self.external, |_| true)
            .or_else(|| first(v4, |it| it.floating))
            .or_else(|| first(v4, |it| it.network == "public"))
            .or_else(|| first(v4, |it| matches!(it.ip, IpAddr::V4(ip) if !is_private(ip))))
    }

    /// The private address. With a floating IP, it is the one that the floating IP leads to.
    fn private_ipv4(&self, v4: &[&Address]) -> Option<IpAddr> {
        let mac = v4.iter().find(|it| it.floating).and_then(|it| it.mac.as_ref());
        let behind = |it: &Address| mac.is_none() || it.mac.as_ref() == mac;
        on(v4, &self.internal, |it| !it.floating && behind(it))
            .or_else(|| on(v4, &self.internal, behind))
            .or_else(|| first(v4, |it| it.network == "private" && !it.floating && behind(it)))
            .or_else(|| first(v4, |it| it.network == "private"))
    }
}

impl Chosen {
    /// Adds the addresses to a record, where a missing one is `""`. It is an error if a job could use none.
    pub fn record(&self, info: NodeInfo) -> Result<NodeInfo> {
        if self.interface.is_none() {
            let advice = match (self.private_ipv4, self.public_ipv6) {
                (Some(ip), _) => format!("; to use the private {ip}, set private: true in clouds.yaml"),
                (None, Some(ip)) => format!("; {ip} needs IPv6 on the launcher's host"),
                (None, None) => String::new(),
            };
            return Err(Error::new(ErrorKind::TryAgain, format!("it has no address to connect to{advice}")));
        }
        let text = |ip: Option<IpAddr>| Some(ip.map(|ip| ip.to_string()).unwrap_or_default());
        Ok(NodeInfo {
            interface_ip: text(self.interface),
            public_ipv4: text(self.public_ipv4),
            public_ipv6: text(self.public_ipv6),
            private_ipv4: text(self.private_ipv4.or(self.public_ipv4)),
            ..info
        })
    }
}

fn first(addresses: &[&Address], wanted: impl Fn(&Address) -> bool) -> Option<IpAddr> {
    addresses.iter().find(|address| wanted(address)).map(|address| address.ip)
}

fn on(addresses: &[&Address], networks: &[String], wanted: impl Fn(&Address) -> bool) -> Option<IpAddr> {
    networks.iter().find_map(|network| first(addresses, |it| it.network == *network && wanted(it)))
}

/// Whether the address is private, by the rules of Python's `ipaddress`.
pub fn is_private(ip: Ipv4Addr) -> bool {
    let reserved = matches!(ip.octets(), [0 | 240.., ..] | [192, 0, 0, _] | [198, 18 | 19, ..]);
    reserved || ip.is_private() || ip.is_loopback() || ip.is_link_local() || ip.is_documentation()
}

/// Each line of the kernel's table starts with an address in 32 hexadecimal digits.
pub async fn host_has_ipv6() -> bool {
    let table = tokio::fs::read_to_string("/proc/net/if_inet6").await.unwrap_or_default();
    let addresses = table.lines().filter_map(|line| u128::from_str_radix(line.get(..32)?, 16).ok());
    addresses.map(std::net::Ipv6Addr::from).any(|ip| !ip.is_loopback() && !ip.is_unicast_link_local())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is `network=ip`, with `~` for a floating one. A network has one MAC address.
    fn choose(routing: &Routing, words: &str) -> Chosen {
        let address = |word: &str| {
            let (network, ip) = word.split_once(['=', '~']).unwrap();
            let (network, floating) = (network.to_owned(), word.contains('~'));
            Address { ip: ip.parse().unwrap(), mac: Some(network.clone()), network, floating }
        };
        routing.choose(&Vec::from_iter(words.split(' ').map(address)), &[])
    }

    /// The interface, public IPv4, public IPv6 and private address, with commas between.
    fn record(routing: &Routing, words: &str) -> String {
        let it = choose(routing, words).record(NodeInfo::default()).unwrap();
        [it.interface_ip, it.public_ipv4, it.public_ipv6, it.private_ipv4].map(Option::unwrap).join(",")
    }

    fn plain() -> Routing {
        Routing { external: vec!["ext".into()], internal: vec!["a".into(), "b".into()], ..Routing::default() }
    }

    #[test]
    fn the_networks_tell_public_from_private() {
        for (words, expected) in [
            ("a=10.0.0.1 ext=10.9.0.1", "10.9.0.1,10.9.0.1,,10.0.0.1"),
            ("ext=10.9.0.1", "10.9.0.1,10.9.0.1,,10.9.0.1"),
            ("a=10.0.0.1 b=10.1.0.1 b~10.9.0.1", "10.9.0.1,10.9.0.1,,10.1.0.1"),
            ("private=10.0.0.1 public=10.9.0.1 public=2001:db8::1", "10.9.0.1,10.9.0.1,2001:db8::1,10.0.0.1"),
            ("x=192.0.2.1 x=100.64.0.1", "100.64.0.1,100.64.0.1,,100.64.0.1"),
        ] {
            assert_eq!(record(&plain(), words), expected, "{words}");
        }
    }

    #[test]
    fn the_cloud_and_the_host_decide_the_interface() {
        let (v6, b) = (Routing { host_has_ipv6: true, ..plain() }, Some("b".to_owned()));
        for (routing, expected) in [
            (plain(), "10.9.0.1"),
            (v6.clone(), "2001:db8::1"),
            (Routing { force_ipv4: true, ..v6.clone() }, "10.9.0.1"),
            (Routing { private: true, ..v6.clone() }, "10.0.0.1"),
            (Routing { private: true, no_private_ipv4: true, ..plain() }, "10.9.0.1"),
            (Routing { default_interface: b.clone(), ..v6 }, "2001:db8::b"),
            (Routing { default_interface: b, private: true, ..plain() }, "10.1.0.1"),
        ] {
            let chosen = choose(&routing, "a=10.0.0.1 ext=2001:db8::1 ext=10.9.0.1 b=10.1.0.1 b=2001:db8::b");
            assert_eq!(chosen.interface, expected.parse().ok(), "{routing:?}");
            assert_eq!(chosen.public_ipv6.is_none(), routing.force_ipv4);
        }
    }

    #[test]
    fn an_access_address_wins() {
        let [preferred, other] = ["10.8.0.1", "10.9.0.1"].map(|ip| ip.parse().unwrap());
        let other = Address { ip: other, network: "ext".into(), floating: false, mac: None };
        assert_eq!(plain().choose(&[other], &[preferred]).interface, Some(preferred));
    }

    #[test]
    fn a_private_address_alone_needs_a_private_cloud() {
        let error = choose(&plain(), "a=10.0.0.1").record(NodeInfo::default()).unwrap_err();
        assert!(error.message.ends_with("the private 10.0.0.1, set private: true in clouds.yaml"), "{error}");
    }

    #[test]
    fn a_global_ipv6_address_wins_over_a_private_one() {
        let routing = Routing { host_has_ipv6: true, ..Routing::default() };
        assert_eq!(record(&routing, "a=fd00::1 a=fe80::1 b=2001:db8::1"), "2001:db8::1,,2001:db8::1,");
        assert_eq!(record(&routing, "a=fd00::1"), "fd00::1,,fd00::1,");
    }
}
