//! Comparing the rights that launches need with those that the API server says we have.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use slipway_driver::Diagnosis;

use crate::cluster::{Cluster, Fault};
use crate::object::{Collection, Manifest};

pub const RBAC: &str = "rbac.authorization.k8s.io";

/// Each an API group, a resource and a verb.
#[derive(Clone, Debug, Default)]
pub struct Rights(BTreeSet<[String; 3]>);

impl Rights {
    pub fn new(group: &str, resources: &[&str], verbs: &[&str]) -> Self {
        Self::default().and(group, resources, verbs)
    }

    #[must_use]
    pub fn and(mut self, group: &str, resources: &[&str], verbs: &[&str]) -> Self {
        for &resource in resources {
            self.0.extend(verbs.iter().map(|&verb| [group, resource, verb].map(str::to_owned)));
        }
        self
    }

    pub fn on(collection: &Collection, verbs: &[&str]) -> Self {
        Self::new(&collection.kind.group, &[&collection.kind.plural], verbs)
    }

    pub fn granted_by(role: &Manifest) -> Self {
        role.body["rules"].as_array().into_iter().flatten().fold(Self::default(), |rights, rule| {
            let words = |key: &str| {
                Vec::from_iter(rule[key].as_array().into_iter().flatten().filter_map(|it| it.as_str()))
            };
            rights.and(
                rule["apiGroups"][0].as_str().unwrap_or_default(),
                &words("resources"),
                &words("verbs"),
            )
        })
    }

    /// The rights that we lack, such as "create, get secrets; create jobs.batch". An empty namespace means all.
    pub async fn lacking(&self, cluster: &Cluster, namespace: &str) -> Result<Option<String>, Fault> {
        let mut questions = Vec::new();
        for [group, resource, verb] in &self.0 {
            questions.push(cluster.may(namespace, (verb.as_str(), group.as_str(), resource.as_str())));
        }
        let answers = try_join_all(questions).await?;
        let mut verbs = BTreeMap::<String, Vec<&str>>::new();
        for ([group, resource, verb], _) in self.0.iter().zip(answers).filter(|(_, allowed)| !allowed) {
            let name = if group.is_empty() { resource.clone() } else { format!("{resource}.{group}") };
            verbs.entry(name).or_default().push(verb);
        }
        let words = Vec::from_iter(verbs.iter().map(|(name, verbs)| format!("{} {name}", verbs.join(", "))));
        Ok((!words.is_empty()).then(|| words.join("; ")))
    }
}

/// Where rights are asked for, and what has been found missing there.
pub struct Audit<'a> {
    pub(super) cluster: &'a Cluster,
    namespace: &'a str,
    fix: String,
    found: Vec<Diagnosis>,
}

impl<'a> Audit<'a> {
    /// An empty namespace means all.
    pub fn new(cluster: &'a Cluster, namespace: &'a str, driver: &str) -> Self {
        let role = if namespace.is_empty() { "a ClusterRole" } else { "a Role in that namespace" };
        let fix =
            format!("grant this to the launcher's account in {role}, as config/rbac/{driver}.yaml does");
        Self { cluster, namespace, fix, found: Vec::new() }
    }

    /// Names another way to make up for the rights that are asked for from here on.
    pub fn or_else(&mut self, remedy: &str) {
        self.fix = format!("{}, or {remedy}", self.fix);
    }

    fn subject(&self) -> String {
        if self.namespace.is_empty() {
            "permissions".into()
        } else {
            format!("permissions in {}", self.namespace)
        }
    }

    pub async fn require(&mut self, rights: Rights) {
        if let Some(lack) = self.lack(&rights).await {
            self.found.push(Diagnosis::fault(
                self.subject(),
                format!("the launcher may not {lack}"),
                &self.fix,
            ));
        }
    }

    /// `price` is what happens without them.
    pub async fn prefer(&mut self, rights: Rights, price: &str) {
        if let Some(lack) = self.lack(&rights).await {
            let message = format!("{price}, because the launcher may not {lack}");
            self.found.push(Diagnosis::warning(self.subject(), message, &self.fix));
        }
    }

    async fn lack(&mut self, rights: &Rights) -> Option<String> {
        let answer = rights.lacking(self.cluster, self.namespace).await;
        answer.unwrap_or_else(|fault| {
            let fix =
                "let the launcher's account create selfsubjectaccessreviews, as all accounts may by default";
            self.found.push(Diagnosis::fault(self.subject(), format!("cannot ask for them: {fault}"), fix));
            None
        })
    }

    pub fn finish(mut self) -> Vec<Diagnosis> {
        self.found.dedup();
        if self.found.is_empty() {
            self.found.push(Diagnosis::ok(self.subject(), "the launcher has all that it uses"));
        }
        self.found
    }
}
