//! Instant fleets of one instance, and their launch templates.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use slipway_driver::{Error, ErrorKind};
use tokio::sync::Mutex;

use super::creating;
use super::instance::tags;
use crate::api::{Api, Fault, items};
use crate::config::Filter;
use crate::requests::LaunchInputs;

/// The names of the templates that are taken to exist.
#[derive(Default)]
pub struct Templates(Mutex<BTreeSet<String>>);

impl Templates {
    /// Makes the label's template unless that has been done, and returns its name.
    pub async fn provide(&self, api: &Api, inputs: &LaunchInputs<'_>) -> Result<String, Fault> {
        let ((name, call), mut known) = (inputs.create_launch_template(), self.0.lock().await);
        if !known.contains(&name) {
            match api.ec2("CreateLaunchTemplate", call).await {
                Err(fault) if fault.code().contains("AlreadyExists") => {}
                outcome => {
                    outcome?;
                    if let Err(fault) = delete_earlier(api, inputs, &name).await {
                        tracing::warn!("Cannot delete the label's earlier launch templates: {fault}");
                    }
                }
            }
            known.insert(name.clone());
        }
        Ok(name)
    }

    /// Whether the fault is that the template has gone, as when Nodepool starts. The next launch then makes it again.
    pub async fn forget_if_missing(&self, name: &str, fault: &Fault) -> bool {
        fault.code().starts_with("InvalidLaunchTemplate")
            && fault.is_not_found()
            && self.0.lock().await.remove(name)
    }
}

/// Deletes this site's other templates for the label. A launcher that still needs one makes it again.
async fn delete_earlier(api: &Api, inputs: &LaunchInputs<'_>, current: &str) -> Result<(), Fault> {
    let wanted = inputs.template_tags();
    let filters =
        Vec::from_iter(wanted.iter().map(|(key, value)| Filter::new(&format!("tag:{key}"), [value])));
    for template in
        api.describe("DescribeLaunchTemplates", json!({"Filter": filters}), "launchTemplates").await?
    {
        // A filter takes a `*` in a name for a pattern.
        if template["launchTemplateName"] != current && tags(&template) == wanted {
            api.ec2("DeleteLaunchTemplate", json!({"LaunchTemplateId": template["launchTemplateId"]}))
                .await?;
        }
    }
    Ok(())
}

/// The instance in `CreateFleet`'s answer. A refusal is a 200 too, with an error for each choice that was tried.
pub fn instance_id(answer: &Value) -> Result<String, Fault> {
    let launched = creating::id(&answer["fleetInstanceSet"][0]["instanceIds"][0]);
    let faults = items(&answer["errorSet"]).map(|it| Fault::within(&it["errorCode"], &it["errorMessage"]));
    // The label is at fault only if none of its choices could work with more room.
    let most_hopeful = faults.min_by_key(|fault| Error::from(fault.clone()).kind == ErrorKind::Never);
    launched.map_err(|no_id| most_hopeful.unwrap_or(no_id))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_within_a_200_is_read_and_one_bad_type_does_not_condemn_the_label() {
        let errors =
            json!([{"errorCode": "InvalidParameterValue"}, {"errorCode": "InsufficientInstanceCapacity"}]);
        assert_eq!(
            instance_id(&json!({"errorSet": errors})).unwrap_err().code(),
            "InsufficientInstanceCapacity"
        );
        let launched = json!({"errorSet": errors, "fleetInstanceSet": [{"instanceIds": ["i-1"]}]});
        assert_eq!(instance_id(&launched).as_deref(), Ok("i-1"));
        assert!(instance_id(&json!({})).unwrap_err().may_have_had_effect());
    }
}
