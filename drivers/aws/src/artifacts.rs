//! What nodepool-builder's uploads leave in AWS. Nodepool's launcher sweeps these, and the builder does not.

use serde_json::{Value, json};
use slipway_cloud::mark::{PROVIDER, Tags};
use slipway_driver::{Artifact, BuiltImage, Error, ErrorKind, ExternalKind, ExternalObject, Result};

use crate::api::{Api, Fault};
use crate::config::{Filter, Provider};
use crate::ec2::instance::{tags, text};

const BUILD: &str = "nodepool_build_id";
const UPLOAD: &str = "nodepool_upload_id";
// What metrics call them.
const AMIS: &str = "amis";
const SNAPSHOTS: &str = "snapshots";
const OBJECTS: &str = "objects";

async fn own(api: &Api, provider: &Provider, action: &str, key: &str) -> Result<Vec<Value>> {
    let search = json!({"Owner": ["self"], "Filter": [Filter::new(&format!("tag:{PROVIDER}"), [provider.name.as_str()])]});
    api.describe(action, search, key).await.map_err(|fault| fault.during("listing the builder's uploads"))
}

pub async fn images(api: &Api, provider: &Provider) -> Result<Vec<BuiltImage>> {
    let image = |it: &Value| {
        let mut tags = tags(it);
        Some(BuiltImage {
            id: text(&it["imageId"])?,
            name: text(&it["name"]),
            build: tags.remove(BUILD)?,
            upload: tags.remove(UPLOAD),
        })
    };
    Ok(own(api, provider, "DescribeImages", "imagesSet").await?.iter().filter_map(image).collect())
}

pub async fn list(api: &Api, provider: &Provider) -> Result<Vec<Artifact>> {
    let mut found = Vec::new();
    for (kind, action, key, id) in [
        (AMIS, "DescribeImages", "imagesSet", "imageId"),
        (SNAPSHOTS, "DescribeSnapshots", "snapshotSet", "snapshotId"),
    ] {
        found.extend(
            own(api, provider, action, key)
                .await?
                .iter()
                .filter_map(|it| Some((kind, text(&it[id])?, tags(it)))),
        );
    }
    if let Some(bucket) = &provider.bucket {
        let objects =
            objects(api, bucket).await.map_err(|fault| fault.during(format!("listing bucket {bucket}")))?;
        found.extend(objects.into_iter().map(|(key, tags)| (OBJECTS, key, tags)));
    }
    let artifact = |(kind, id, mut tags): (&str, String, Tags)| {
        tags.get(PROVIDER).filter(|name| **name == *provider.name)?;
        let resource = ExternalObject {
            external_id: id.into(),
            kind: ExternalKind::Attachment(kind.into()),
            ..Default::default()
        };
        Some(Artifact { resource, build: tags.remove(BUILD)?, upload: tags.remove(UPLOAD)? })
    };
    Ok(found.into_iter().filter_map(artifact).collect())
}

async fn objects(api: &Api, bucket: &str) -> Result<Vec<(String, Tags)>, Fault> {
    let mut found = Vec::new();
    for key in api.objects(bucket).await? {
        let tags = match api.object_tags(bucket, &key).await {
            Err(fault) if fault.code() == "NoSuchKey" => continue,
            tags => tags?,
        };
        found.push((
            key,
            tags.iter().filter_map(|tag| Some((text(&tag["Key"])?, text(&tag["Value"])?))).collect(),
        ));
    }
    Ok(found)
}

pub fn is_artifact(kind: &str) -> bool {
    [AMIS, SNAPSHOTS, OBJECTS].contains(&kind)
}

pub async fn delete(api: &Api, provider: &Provider, kind: &str, id: &str) -> Result<()> {
    let outcome = match (kind, &provider.bucket) {
        (AMIS, _) => api.ec2("DeregisterImage", json!({"ImageId": id})).await.map(drop),
        (SNAPSHOTS, _) => api.ec2("DeleteSnapshot", json!({"SnapshotId": id})).await.map(drop),
        (_, Some(bucket)) if !id.is_empty() => api.delete_object(bucket, id).await,
        _ => return Err(Error::new(ErrorKind::Never, "the provider has no such bucket or object")),
    };
    outcome.or_else(|fault| if fault.is_not_found() { Ok(()) } else { Err(fault.into()) })
}
