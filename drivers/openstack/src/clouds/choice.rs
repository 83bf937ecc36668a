//! Picks a cloud and a region, and merges all that the files and the environment say about them.

use serde_json::{Map, Value, json};

use super::files::{self, Surroundings, overlay};
use super::keys::{Keys, with_underscores};

/// Variables that choose among clouds, and so do not describe one.
const SELECTORS: [&str; 5] =
    ["cloud", "cloud_name", "region_name", "client_config_file", "client_secure_file"];

pub(super) struct Choice {
    pub name: String,
    /// The cloud's own entry.
    entry: Value,
    /// The `client` section, which applies to all clouds.
    pub client: Value,
}

impl Choice {
    pub fn make(surroundings: &Surroundings, name: Option<&str>) -> Result<Self, String> {
        let (mut all, mut sources) = (json!({}), Vec::new());
        for (stem, variable) in [("clouds", "OS_CLIENT_CONFIG_FILE"), ("secure", "OS_CLIENT_SECURE_FILE")] {
            if let Some(file) = surroundings.load(stem, Some(variable))? {
                sources.push(file.path.display().to_string());
                overlay(&mut all, file.content);
            }
        }
        let mut clouds = all["clouds"].as_object().cloned().unwrap_or_default();
        let mut default = surroundings.variable("OS_CLOUD");
        if let Some(entry) = from_variables(surroundings) {
            let name = surroundings.variable("OS_CLOUD_NAME").unwrap_or("envvars");
            if clouds.insert(name.to_owned(), entry).is_some() {
                return Err(format!("both a file and the OS_* variables define the cloud {name}"));
            }
            default = default.or(Some(name));
        }
        let only = clouds.keys().next().filter(|_| clouds.len() == 1).map(String::as_str);
        let name = name.or(default).or(only);
        if let Some((name, entry)) = name.and_then(|name| clouds.get_key_value(name)) {
            if !entry.is_object() {
                return Err(format!("cloud {name}: its entry must be a mapping"));
            }
            let (entry, client) = (with_underscores(entry), with_underscores(&all["client"]));
            return Ok(Self { name: name.clone(), entry, client });
        }
        let problem =
            name.map_or("the provider names no cloud".into(), |name| format!("there is no cloud {name}"));
        let names = Vec::from_iter(clouds.keys().map(String::as_str)).join(", ");
        Err(match (sources.join(" and "), names) {
            (sources, _) if sources.is_empty() => {
                format!("{problem}; no clouds.yaml was found in {}", surroundings.places())
            }
            (sources, names) if names.is_empty() => {
                format!("{problem}; nothing is under clouds in {sources}")
            }
            (sources, names) => format!("{problem}; the clouds in {sources} are {names}"),
        })
    }

    /// The profile, then the cloud's entry, then the region's values. `region_name` is the chosen region.
    pub fn settings(&self, surroundings: &Surroundings, region: Option<&str>) -> Result<Value, String> {
        let mut settings = self.profile(surroundings)?;
        let known = Some(regions(&self.entry)?).filter(|own| !own.is_empty());
        let known = known.map_or_else(|| regions(&settings), Ok)?;
        overlay(&mut settings, self.entry.clone());
        let chosen = match region.filter(|name| !name.is_empty()) {
            None => known.into_iter().next(),
            Some(name) if known.is_empty() => Some((name.to_owned(), Value::Null)),
            Some(name) => Some(known.iter().find(|(it, _)| it == name).cloned().ok_or_else(|| {
                let names = Vec::from_iter(known.iter().map(|(name, _)| name.as_str())).join(", ");
                format!("there is no region {name}; the regions are {names}")
            })?),
        };
        let (name, values) = chosen.unzip();
        if let Some(values) = values.filter(Value::is_object) {
            overlay(&mut settings, values);
        }
        overlay(&mut settings, json!({"region_name": name}));
        Ok(settings)
    }

    fn profile(&self, surroundings: &Surroundings) -> Result<Value, String> {
        let entry = Keys(&self.entry);
        let Some(name) = entry.first(["profile", "cloud"])? else { return Ok(json!({})) };
        let mut vendors = files::parse("the built-in profiles", include_str!("vendors.yaml"))?;
        let own = surroundings.load("clouds-public", None)?;
        if let (Some(vendors), Some(own)) = (vendors.as_object_mut(), own) {
            vendors.extend(own.content["public-clouds"].as_object().cloned().unwrap_or_default());
        }
        if vendors[name].is_object() {
            return Ok(with_underscores(&vendors[name]));
        }
        let names = Vec::from_iter(vendors.as_object().into_iter().flat_map(Map::keys).map(String::as_str));
        let unknown = format!("there is no profile {name}; the profiles are {}", names.join(", "));
        // openstacksdk does without the profile too, so the entry may well be complete.
        if self.entry["auth"]["auth_url"].is_null() && self.entry["auth_url"].is_null() {
            return Err(unknown);
        }
        tracing::warn!("Cloud {}: {unknown}", self.name);
        Ok(json!({}))
    }
}

fn from_variables(surroundings: &Surroundings) -> Option<Value> {
    let ours = surroundings.variables.iter().filter_map(|(name, value)| {
        let key = name.strip_prefix("OS_")?.to_lowercase();
        let is_for_tests = ["test", "std", "log"].iter().any(|start| key.starts_with(start));
        (!is_for_tests).then(|| (key, Value::from(value.as_str())))
    });
    let mut entry = Map::from_iter(ours);
    let describes_a_cloud = entry.keys().any(|key| !SELECTORS.contains(&key.as_str()));
    // Here it is no profile's name.
    entry.remove("cloud");
    describes_a_cloud.then(|| entry.into())
}

/// Each region's name and its own values.
fn regions(settings: &Value) -> Result<Vec<(String, Value)>, String> {
    let settings = Keys(settings);
    let listed = match (settings.list("regions")?, &settings.0["region_name"]) {
        ([], Value::Array(names)) => names.clone(),
        ([], _) => {
            settings.text("region_name")?.iter().flat_map(|it| it.split(',')).map(Value::from).collect()
        }
        (regions, _) => regions.to_vec(),
    };
    let region = |item: &Value| {
        let name = item.as_str().or(item["name"].as_str()).ok_or("an entry of regions has no name")?;
        Ok((name.trim().to_owned(), item["values"].clone()))
    };
    listed.iter().map(region).collect()
}
