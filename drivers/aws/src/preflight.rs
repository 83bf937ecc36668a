//! Whether launches would work, by EC2's own dry run.

use serde_json::json;
use slipway_driver::{Diagnosis, Error, ErrorKind, LaunchSpec, ProviderStatus, Result};

use crate::config::{Filter, ImageSource, Provider};
use crate::ec2::Ec2;

pub async fn run(
    provider: &Provider,
    ec2: &Ec2,
    status: &Result<ProviderStatus>,
    launches: &[LaunchSpec],
) -> Vec<Diagnosis> {
    let status = match status {
        Ok(status) => status,
        Err(error) => {
            let fix = "check region-name, profile-name or the AWS_ variables, and the policy in config/aws-policy.json";
            return vec![Diagnosis::fault("login", error, fix)];
        }
    };
    let mut all = vec![Diagnosis::ok("login", ec2.api.route().await.unwrap_or_default())];
    all.extend(ec2.quotas.fault().map(|fault| {
        let fix = "allow servicequotas:ListServiceQuotas, or a full quota shows only in EC2's refusals";
        Diagnosis::warning("Service Quotas", fault, fix)
    }));
    for launch in launches {
        let tried = match launch.obstacle(status) {
            Some(error) => Err(error.clone()),
            None => label(provider, ec2, launch).await,
        };
        all.push(match tried {
            Ok(message) => Diagnosis::ok(launch.subject(), message),
            Err(error) => Diagnosis::fault(
                launch.subject(),
                error,
                "correct the label or its pool, or give the account what it lacks",
            ),
        });
    }
    all
}

async fn label(provider: &Provider, ec2: &Ec2, launch: &LaunchSpec) -> Result<&'static str> {
    let (pool, label) = provider.label_of(launch)?;
    let search = json!({"Filter": [Filter::new("key-name", [&label.key_name])]});
    match ec2.api.describe("DescribeKeyPairs", search, "keySet").await {
        Ok(found) if found.is_empty() => {
            return Err(Error::new(
                ErrorKind::Never,
                format!("the region has no key pair {}", label.key_name),
            ));
        }
        Err(fault) if !fault.is_denied() => return Err(fault.during("looking for its key pair")),
        _ => {}
    }
    if label.image.source == ImageSource::Upload || label.has_own_host {
        return Ok("the region has its type and subnets; only a launch tries the rest");
    }
    let mut call =
        ec2.inputs(launch).await?.run_instances(pool.network.subnets.first().map(String::as_str), None);
    call["DryRun"] = true.into();
    match ec2.api.ec2("RunInstances", call).await {
        Err(fault) if fault.code() == "DryRunOperation" => Ok("EC2 accepts it in a dry run"),
        Err(fault) => Err(fault.during("EC2 refuses a dry run")),
        Ok(_) => Err(Error::new(
            ErrorKind::Never,
            "the endpoint has ignored DryRun; `slipway leaks` lists the instance",
        )),
    }
}
