//! The calls that cost money, each made so that a lost reply cannot buy twice.

use std::time::Duration;

use serde_json::Value;

use crate::api::{Api, Fault};

const SENDS: u32 = 3;
/// What has just been made may be in no listing yet.
const BEFORE_LOOKING: Duration = Duration::from_secs(1);

/// Makes a call with a new `ClientToken`, and returns the id that `read` finds in its answer. After a lost reply it
/// looks for the resource with `find`, and else sends the same call again.
pub async fn create<F>(
    api: &Api,
    action: &str,
    mut call: Value,
    read: impl Fn(&Value) -> Result<String, Fault>,
    find: impl Fn() -> F,
) -> Result<String, Fault>
where
    F: Future<Output = Result<Option<String>, Fault>>,
{
    // A token outlives its instance, so one made from the node's id would spoil the second attempt.
    call["ClientToken"] = uuid::Uuid::new_v4().to_string().into();
    let mut doubt = None;
    for _ in 0..SENDS {
        match api.ec2(action, call.clone()).await.and_then(|answer| read(&answer)) {
            Err(fault) if fault.may_have_had_effect() => doubt = Some(fault),
            // A refusal says nothing of an earlier send.
            Err(_) if doubt.is_some() => {}
            outcome => return outcome,
        }
        tokio::time::sleep(BEFORE_LOOKING).await;
        if let Ok(Some(id)) = find().await {
            return Ok(id);
        }
    }
    Err(doubt.unwrap_or_else(|| Fault::Lost("no answer came".to_owned())))
}

/// The id in an answer that should have one.
pub fn id(value: &Value) -> Result<String, Fault> {
    value.as_str().map(str::to_owned).ok_or_else(|| Fault::Lost("the answer has no id".to_owned()))
}
