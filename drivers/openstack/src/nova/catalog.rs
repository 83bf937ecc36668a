//! Finds what the labels' names stand for: flavors, images, networks and zones.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use futures::future::join_all;
use serde::Deserialize;
use serde_json::Value;
use slipway_cloud::listing::Source;
use slipway_driver::{Error, ErrorKind, LabelName, PoolName, Resources, Result, ZoneName, lock};

use crate::config::{FlavorWish, ImageSource, Kind, Provider, ServerLabel};
use crate::names;
use crate::networks::Networks;
use crate::replies::{found, list, list_if_offered, parse_each};
use crate::session::{Call, Service, Session};

#[derive(Debug, Deserialize)]
pub struct Flavor {
    pub id: String,
    pub name: String,
    pub vcpus: i64,
    pub ram: i64,
}

#[derive(Deserialize)]
struct Image {
    id: String,
    name: Option<String>,
    status: String,
}

pub struct Resolved {
    pub zones: Vec<ZoneName>,
    /// What each label's names resolve to.
    pub recipes: BTreeMap<(PoolName, LabelName), Result<Recipe>>,
}

/// A label in the cloud's ids.
#[derive(Clone, Debug, Default)]
pub struct Recipe {
    pub flavor: String,
    /// The image's id. `None` for the builder's upload.
    pub image: Option<String>,
    pub interfaces: Vec<String>,
    pub networks: Arc<Networks>,
    pub cost: Resources,
}

pub struct Lookups {
    provider: Arc<Provider>,
    session: Arc<Session>,
    /// Launches read these, so that none waits for a lookup.
    recipes: Mutex<BTreeMap<(PoolName, LabelName), Result<Recipe>>>,
    flavors: Mutex<Vec<Flavor>>,
}

impl Source for Lookups {
    type Contents = Resolved;

    async fn list(&self, _: Option<&Resolved>) -> Result<Resolved> {
        let call = Call::get(Service::Compute, &["flavors", "detail"]).query("is_public", "None");
        let (flavors, zones, networks, images) = tokio::join!(
            list(&self.session, call, "flavors"),
            self.zones(),
            Networks::fetch(&self.session),
            self.images()
        );
        let (flavors, zones, networks) = (flavors?, zones?, networks.map(Arc::new));
        let mut recipes = lock(&self.recipes);
        for (key, label) in self.provider.labels() {
            let Kind::Server(label) = &label.kind else { continue };
            let recipe = resolve(label, &flavors, &networks, &images);
            // While Glance or Neutron is away, what it said last still serves.
            let is_news = recipe.as_ref().err().is_none_or(|error| error.kind == ErrorKind::Never);
            if is_news || !recipes.get(&key).is_some_and(Result::is_ok) {
                recipes.insert(key, recipe);
            }
        }
        *lock(&self.flavors) = flavors;
        Ok(Resolved { zones, recipes: recipes.clone() })
    }
}

impl Lookups {
    pub fn new(provider: Arc<Provider>, session: Arc<Session>) -> Self {
        Self { provider, session, recipes: Mutex::default(), flavors: Mutex::default() }
    }

    /// The flavors of the last lookup.
    pub fn flavors(&self) -> MutexGuard<'_, Vec<Flavor>> {
        lock(&self.flavors)
    }

    /// What the label's names resolve to. `None` before the first lookup.
    pub fn recipe(&self, key: &(PoolName, LabelName)) -> Option<Result<Recipe>> {
        lock(&self.recipes).get(key).cloned()
    }

    async fn zones(&self) -> Result<Vec<ZoneName>> {
        if self.provider.pools.values().all(|pool| !pool.zones.is_empty()) {
            return Ok(Vec::new());
        }
        let call = Call::get(Service::Compute, &["os-availability-zone"]);
        let zones: Vec<Value> = list_if_offered(&self.session, call, "availabilityZoneInfo").await?;
        let available = zones.iter().filter(|zone| zone["zoneState"]["available"] == true);
        Ok(available.filter_map(|zone| zone["zoneName"].as_str()).map(ZoneName::from).collect())
    }

    /// The id for each name that a label needs looked up.
    async fn images(&self) -> BTreeMap<String, Result<String>> {
        let mut wanted = BTreeSet::new();
        for label in self.provider.server_labels() {
            if let ImageSource::Lookup(name) = &label.image.source {
                wanted.insert(name.clone());
            }
        }
        let ids = join_all(wanted.iter().map(|name| self.image(name))).await;
        wanted.into_iter().zip(ids).collect()
    }

    async fn image(&self, wanted: &str) -> Result<String> {
        let active = || Call::get(Service::Image, &["images"]).query("status", "active");
        // Glance takes what comes before a colon for an operator.
        let filter = format!("{}{wanted}", if wanted.contains(':') { "eq:" } else { "" });
        let named: Vec<Image> = list(&self.session, active().query("name", filter), "images").await?;
        let ids = named.iter().filter(|it| it.name.as_deref() == Some(wanted)).map(|it| &*it.id).collect();
        if let Some(id) = names::at_most_one("image", wanted, ids)? {
            return Ok(id.to_owned());
        }
        if let Some(pattern) = glob::Pattern::new(wanted).ok().filter(|_| wanted.contains(['*', '?', '['])) {
            let all: Vec<Image> = list(&self.session, active(), "images").await?;
            let matching = all.iter().filter(|it| it.name.as_ref().is_some_and(|name| pattern.matches(name)));
            if let Some(id) = names::at_most_one("image", wanted, matching.map(|it| &*it.id).collect())? {
                return Ok(id.to_owned());
            }
        }
        let looking = |fault: crate::session::Fault| fault.during(format!("looking for image {wanted}"));
        if wanted.chars().all(|it| it.is_ascii_hexdigit() || it == '-') {
            let reply = found(self.session.send(Call::get(Service::Image, &["images", wanted])).await);
            let images: Vec<Image> = parse_each("image", reply.map_err(looking)?.as_slice())?;
            if let Some(image) = images.into_iter().find(|image| image.status == "active") {
                return Ok(image.id);
            }
        }
        // One page is more than a message can hold.
        let page = self.session.send(active().query("limit", "200")).await.map_err(looking)?;
        let known =
            page["images"].as_array().into_iter().flatten().filter_map(|image| image["name"].as_str());
        Err(Error::new(ErrorKind::Never, names::unknown("active image", wanted, "the project", known)))
    }
}

fn resolve(
    label: &ServerLabel,
    flavors: &[Flavor],
    networks: &Result<Arc<Networks>>,
    images: &BTreeMap<String, Result<String>>,
) -> Result<Recipe> {
    let flavor = choose_flavor(&label.flavor, flavors)?;
    let image = match &label.image.source {
        ImageSource::Upload => None,
        ImageSource::Id(id) => Some(id.clone()),
        ImageSource::Lookup(name) => images.get(name).cloned().transpose()?,
    };
    let networks = networks.clone()?;
    let interfaces = match &label.networks[..] {
        [] => Vec::from_iter(networks.default.clone()),
        names => names.iter().map(|name| networks.find(name)).collect::<Result<_>>()?,
    };
    Ok(Recipe {
        flavor: flavor.id.clone(),
        image,
        interfaces,
        networks,
        cost: label.cost(flavor.vcpus, flavor.ram),
    })
}

pub fn choose_flavor<'a>(wish: &FlavorWish, flavors: &'a [Flavor]) -> Result<&'a Flavor> {
    let suits = |flavor: &&Flavor| match wish {
        FlavorWish::Named(name) => flavor.name == *name || flavor.id == *name,
        FlavorWish::AtLeast { ram, containing } => flavor.ram >= *ram && flavor.name.contains(containing),
    };
    flavors.iter().filter(suits).min_by_key(|flavor| (flavor.ram, &flavor.name)).ok_or_else(|| {
        let wanted = match wish {
            FlavorWish::Named(name) => name.clone(),
            FlavorWish::AtLeast { ram, containing } if containing.is_empty() => {
                format!("with {ram} MiB or more")
            }
            FlavorWish::AtLeast { ram, containing } => {
                format!("with {ram} MiB or more and {containing} in its name")
            }
        };
        let known = flavors.iter().map(|flavor| format!("{} ({} MiB)", flavor.name, flavor.ram));
        Error::new(ErrorKind::Never, names::unknown("flavor", &wanted, "the project", known))
    })
}
