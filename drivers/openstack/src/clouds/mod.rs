//! One cloud of `clouds.yaml`, `secure.yaml` and the `OS_*` variables, found as openstacksdk finds it.

mod access;
mod choice;
mod files;
mod keys;
#[cfg(test)]
mod tests;

pub(crate) use self::access::{Connection, Route};
use self::choice::Choice;
pub use self::files::{Surroundings, exclude_file};
use self::keys::Keys;

/// The keys whose values must appear in no message.
pub(crate) const SECRETS: [&str; 3] = ["password", "token", "application_credential_secret"];

#[derive(Clone, Debug, PartialEq)]
pub struct Cloud {
    pub name: String,
    pub region: Option<String>,
    /// Servers are reached at their private addresses.
    pub private: bool,
    pub force_ipv4: bool,
    /// Whether `floating_ip_source` allows any.
    pub floating_ips: bool,
    pub use_external_network: bool,
    pub use_internal_network: bool,
    pub networks: Vec<NetworkHint>,
    pub(crate) access: Connection,
}

/// An entry of `networks`. It overrules what Neutron says of that network.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NetworkHint {
    /// A name or an id.
    pub name: String,
    pub routes_ipv4_externally: bool,
    pub routes_ipv6_externally: bool,
    pub default_interface: bool,
    pub nat_destination: bool,
    pub nat_source: bool,
}

impl Cloud {
    /// Reads files, and so blocks. Without a name or a region, the default one is taken.
    pub fn find(name: Option<&str>, region: Option<&str>) -> Result<Self, String> {
        Self::find_in(&Surroundings::of_process(), name, region)
    }

    pub fn find_in(
        surroundings: &Surroundings,
        name: Option<&str>,
        region: Option<&str>,
    ) -> Result<Self, String> {
        let choice = Choice::make(surroundings, name)?;
        Self::read(&choice, surroundings, region).map_err(|why| format!("cloud {}: {why}", choice.name))
    }

    fn read(choice: &Choice, surroundings: &Surroundings, region: Option<&str>) -> Result<Self, String> {
        let settings = choice.settings(surroundings, region)?;
        let (cloud, client) = (Keys(&settings), Keys(&choice.client));
        let variable = |name| surroundings.variable(name).and_then(keys::boolean);
        let force_ipv4 =
            cloud.flag("force_ipv4")?.or(variable("OS_FORCE_IPV4")).or(client.flag("force_ipv4")?);
        let force_ipv4 = force_ipv4.or(client.flag("broken_ipv6")?);
        let prefer_ipv6 =
            cloud.flag("prefer_ipv6")?.or(variable("OS_PREFER_IPV6")).or(client.flag("prefer_ipv6")?);
        let source = cloud.text("floating_ip_source")?.unwrap_or_default().to_lowercase();
        Ok(Self {
            name: choice.name.clone(),
            region: cloud.text("region_name")?.map(Into::into),
            private: cloud.flag("private")?.unwrap_or(false),
            force_ipv4: force_ipv4 == Some(true) || prefer_ipv6 == Some(false),
            floating_ips: settings.get("floating_ip_source").is_none()
                || source == "neutron"
                || source == "nova",
            use_external_network: cloud.flag("use_external_network")?.unwrap_or(true),
            use_internal_network: cloud.flag("use_internal_network")?.unwrap_or(true),
            networks: networks(cloud)?,
            access: Connection::read(cloud, surroundings)?,
        })
    }
}

fn networks(cloud: Keys) -> Result<Vec<NetworkHint>, String> {
    let listed = cloud.list("networks")?.iter().map(|entry| NetworkHint::read(Keys(entry)));
    let mut hints = listed.collect::<Result<Vec<_>, _>>()?;
    for (older_key, external) in [("external_network", true), ("internal_network", false)] {
        hints.extend(cloud.text(older_key)?.map(|name| NetworkHint {
            name: name.to_owned(),
            routes_ipv4_externally: external,
            routes_ipv6_externally: external,
            default_interface: external,
            nat_destination: !external,
            nat_source: false,
        }));
    }
    let count = |marked: fn(&&NetworkHint) -> bool| hints.iter().filter(marked).count();
    if count(|it| it.default_interface).max(count(|it| it.nat_destination)) > 1 {
        return Err("only one of networks can be the default_interface, and one the nat_destination".into());
    }
    Ok(hints)
}

impl NetworkHint {
    fn read(entry: Keys) -> Result<Self, String> {
        let external = entry.flag("routes_externally")?.unwrap_or(false);
        Ok(Self {
            name: entry.text("name")?.ok_or("an entry of networks has no name")?.to_owned(),
            routes_ipv4_externally: entry.flag("routes_ipv4_externally")?.unwrap_or(external),
            routes_ipv6_externally: entry.flag("routes_ipv6_externally")?.unwrap_or(external),
            default_interface: entry.flag("default_interface")?.unwrap_or(false),
            nat_destination: entry.flag("nat_destination")?.unwrap_or(false),
            nat_source: entry.flag("nat_source")?.unwrap_or(false),
        })
    }
}

/// Builds a cloud for tests, from keys given as the inside of a YAML flow mapping.
#[cfg(test)]
impl Cloud {
    pub(crate) fn with(keys: &str) -> Self {
        tests::cloud(keys, None).unwrap()
    }
}
