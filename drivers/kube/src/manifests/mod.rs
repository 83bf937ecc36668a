//! A label's `manifests`: templates of the objects that a launch puts into the node's namespace, in order.
//!
//! [`template`] turns a file into documents, and [`step`] admits each as an object of the namespace.

mod bounds;
mod depth;
mod step;
mod template;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use kube::api::ApiResource;
use serde::Serialize;
use serde_json::{Map, Value, json};
use slipway_driver::{Error, ErrorKind, LabelName, LaunchSpec, PoolName, Resources, Result};
use slipway_yaml::Section;
use tokio::sync::Mutex;

pub use self::step::Step;
use self::template::{Flaw, Template};
use crate::cluster::Cluster;
use crate::labels;
use crate::object::{Collection, namespace_name};
use crate::sizes::requests;

/// The most objects for one node, over all files.
const MAX_OBJECTS: usize = 200;
/// Likewise, as JSON, in which aliases are copies.
const MAX_NODE_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Manifests {
    templates: Vec<Template>,
    vars: Map<String, Value>,
    /// What their pods request, when rendered for a sample request.
    pub cost: Resources,
    /// The namespaced kinds that the cluster is known to serve, by `apiVersion` and `kind`.
    #[serde(skip)]
    kinds: Arc<Mutex<HashMap<(String, String), ApiResource>>>,
}

impl Manifests {
    /// Renders the files for a sample request, so that a fault shows now and not in a launch.
    pub fn read(pool: &PoolName, name: &LabelName, label: &Section) -> Self {
        let load = |file: PathBuf| {
            let name = file.display().to_string();
            let source = label.include(&file);
            let source = source.map_err(|why| label.error("manifests", format!("cannot read {name}: {why}")));
            Some(Template::new(name, &source.ok()?))
        };
        let mut files = label.get::<Vec<PathBuf>>("manifests").unwrap_or_default();
        if files.len() > MAX_OBJECTS {
            label.error("manifests", format!("a label can have at most {MAX_OBJECTS} manifests"));
            files.clear();
        }
        let vars = label.get::<Map<String, Value>>("vars");
        if files.is_empty() && vars.is_some() {
            label.warn("vars", "has no effect without manifests");
        }
        let templates = files.into_iter().filter_map(load).collect();
        let mut manifests = Self { templates, vars: vars.unwrap_or_default(), ..Self::default() };
        let launch = LaunchSpec::sample(pool, name);
        let (steps, faults) = manifests.render_all(&launch, &namespace_name(pool, &launch.node));
        for fault in faults {
            label.error("manifests", fault);
        }
        for (spec, count) in steps.iter().filter_map(Step::pods) {
            manifests.cost.add_times(&requests::cost(spec), count);
        }
        manifests
    }

    /// Whether a node is made for one request, and suits no other.
    pub fn read_request(&self) -> bool {
        self.templates.iter().any(|template| template.reads_request)
    }

    pub fn variables(&self, launch: &LaunchSpec, namespace: &str) -> Value {
        json!({
            "request": launch.request,
            "node": {"id": launch.node, "namespace": namespace, "label": launch.label},
            "vars": self.vars,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.templates.is_empty()
    }

    /// The objects exactly as a launch sends them.
    pub fn render(&self, launch: &LaunchSpec, namespace: &str) -> Result<Vec<Step>> {
        let (mut steps, faults) = self.render_all(launch, namespace);
        for step in &mut steps {
            labels::add(&mut step.object, labels::of_stamp(&launch.claim.stamp));
        }
        faults.into_iter().next().map_or(Ok(steps), |fault| Err(Error::new(ErrorKind::Never, fault)))
    }

    /// Where the step's object goes. Only the cluster knows of a custom kind whether it is namespaced.
    pub async fn collection(&self, cluster: &Cluster, step: &Step) -> Result<Collection> {
        let (version, kind) = (step.api_version(), step.kind());
        let key = (version.to_owned(), kind.to_owned());
        let known = self.kinds.lock().await.get(&key).cloned();
        let kind = match known {
            Some(known) => known,
            None => {
                let refusal = |why: String| Error::new(ErrorKind::Never, why).during(step);
                match cluster.discover(version, kind).await.map_err(|fault| fault.during(step))? {
                    None => return Err(refusal(format!("the cluster has no kind {kind} in {version}"))),
                    Some((_, false)) => return Err(refusal(step::cluster_wide(kind))),
                    Some((found, true)) => self.kinds.lock().await.entry(key).or_insert(found).clone(),
                }
            }
        };
        Ok(Collection { kind, namespace: Some(step.namespace().to_owned()) })
    }

    /// Has each kind looked up again. One that the cluster has dropped looks like an outage until then.
    pub async fn forget_kinds(&self) {
        self.kinds.lock().await.clear();
    }

    /// Goes on after a fault, each of which names its file and line.
    fn render_all(&self, launch: &LaunchSpec, namespace: &str) -> (Vec<Step>, Vec<String>) {
        let variables = self.variables(launch, namespace);
        let (mut steps, mut faults, mut names) = (Vec::new(), Vec::new(), HashSet::new());
        let mut bytes = 0;
        for template in &self.templates {
            if bytes > MAX_NODE_BYTES || names.len() > MAX_OBJECTS {
                break;
            }
            let admit = |(line, object): (usize, Value)| {
                let flaw = |message| Flaw { line, message };
                bytes += object.to_string().len();
                if bytes > MAX_NODE_BYTES {
                    return Err(flaw(format!(
                        "a node's objects come to more than {} MiB",
                        MAX_NODE_BYTES >> 20
                    )));
                }
                let step = Step::new(&template.name, object, namespace).map_err(flaw)?;
                if !names.insert(step.identity()) {
                    return Err(flaw(format!("{} is defined twice", step.what())));
                }
                if (step.group(), step.kind(), step.name()) == ("", "Pod", &*launch.label) {
                    return Err(flaw(format!(
                        "{} has the name of the label's own pod; choose another",
                        step.what()
                    )));
                }
                if names.len() > MAX_OBJECTS {
                    return Err(flaw(format!("a node can have at most {MAX_OBJECTS} objects")));
                }
                Ok(step)
            };
            let documents = template.render(&variables);
            match documents.and_then(|all| all.into_iter().map(admit).collect::<Result<Vec<_>, Flaw>>()) {
                Ok(admitted) => steps.extend(admitted),
                Err(Flaw { line, message }) => faults.push(format!("{}:{line}: {message}", template.name)),
            }
        }
        (steps, faults)
    }
}
