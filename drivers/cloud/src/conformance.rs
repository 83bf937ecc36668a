//! The promises of [`Cloud`], as a test that any cloud can be put to.

use slipway_driver::{Backend, Claim, ExternalRef, LaunchSpec, Launching, Progress, Result, Stamp};

use crate::backend::CloudBackend;
use crate::cloud::{Cloud, Instance, State};
use crate::mark::Mark;

/// Takes one node through its life. The cloud must have no instance of the provider, and a sound label for `launch`.
///
/// # Panics
///
/// If the cloud breaks a promise.
pub async fn check<C: Cloud>(cloud: C, launch: LaunchSpec) -> Result<()> {
    let backend = CloudBackend::new(cloud);
    let (cloud, progress) = (backend.cloud(), Progress::default());
    assert_eq!(launch.obstacle(&backend.probe().await?), None, "a sound label has an obstacle");

    let info = backend.launch(&launch, &progress).await?;
    assert!(info.interface_ip.is_some() && info.connection_port.is_some(), "no job could reach {info:?}");
    let resource = ExternalRef { external_id: info.external_id.clone(), ..launch.resource() };
    let id = C::instance_id(&resource).unwrap_or_default();
    assert_eq!(*progress.external_ids().borrow(), Some(id.into()), "the id was not reported early");
    let found = cloud.get(id).await?.map(|it| (it.state(), Mark::in_tags(it.tags(), cloud.provider())));
    let mark = Mark::new(cloud.provider(), &launch);
    assert_eq!(found, Some((State::Running, Some(mark.clone()))), "the instance lacks its state or its mark");

    let adopted = backend.launch(&LaunchSpec { adopted: true, ..launch.clone() }, &progress).await?;
    assert_eq!(adopted, info, "an adopted launch did not carry on from the instance");

    let stamp = Stamp { site: "another".into(), ..launch.claim.stamp.clone() };
    backend.delete(&ExternalRef { claim: Claim { stamp, is_legacy: false }, ..resource.clone() }).await?;
    let listed = backend.list().await?.objects;
    assert_eq!(listed, [mark.listed(id, Default::default())], "another site's deletion has had an effect");

    // The first deletion has only the tags to go by, as after a crash.
    for resource in [launch.resource(), resource.clone()] {
        backend.delete(&resource).await?;
        assert!(
            cloud.get(id).await?.is_none_or(|it| it.state().is_gone()),
            "the instance has outlived its deletion"
        );
        assert_eq!(backend.list().await?.objects, [], "a deleted instance is listed");
    }
    Ok(())
}
