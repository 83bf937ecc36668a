//! What [`CloudBackend`] does for every cloud, on a paused clock.

use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use serde_json::json;
use slipway_driver::{
    Alert, Backend, Checking, Error, ErrorKind, ExternalKind, ExternalRef, LaunchSpec, Launching, NodeInfo,
    Progress, ReadyNode, Resources, Result, STUCK_AFTER,
};
use tokio::time::{Instant, sleep, timeout};

use crate::fake::{BOOT, FakeCloud, Project, TEARDOWN};
use crate::mark::Mark;
use crate::{CloudBackend, CreateError, Quota, State, Usage, conformance};

pub fn spec(node: usize) -> LaunchSpec {
    LaunchSpec { node: format!("{node:010}").into(), ..LaunchSpec::sample(&"p".into(), &"l".into()) }
}

fn backend(prepare: impl FnOnce(&mut Project)) -> (CloudBackend<FakeCloud>, FakeCloud) {
    let cloud = FakeCloud::new("sky");
    prepare(&mut cloud.project());
    (CloudBackend::new(cloud.clone()), cloud)
}

async fn launch(backend: &CloudBackend<FakeCloud>, node: usize) -> Result<NodeInfo> {
    backend.launch(&spec(node), &Progress::default()).await
}

fn named(node: usize, id: &str) -> ExternalRef {
    ExternalRef { external_id: Some(id.into()), ..spec(node).resource() }
}

fn oops(message: &str) -> Error {
    Error::new(ErrorKind::Never, message)
}

#[tokio::test(start_paused = true)]
async fn the_fake_cloud_conforms_whatever_its_quirks() {
    let quirks: [fn(&mut Project); 3] =
        [|_| {}, |it| it.cannot_list_changes = true, |it| it.soft_deletes = true];
    for quirk in quirks {
        conformance::check(backend(quirk).1, spec(1)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn fifty_launches_share_one_listing_a_second_and_it_ends_with_them() {
    let (backend, cloud) = backend(|_| {});
    assert!(join_all((0..50).map(|node| launch(&backend, node))).await.iter().all(Result::is_ok));
    sleep(10 * BOOT).await;
    let listings = cloud.project().count("instances") as u64;
    assert!(listings <= BOOT.as_secs() + 2, "{listings}");
    assert_eq!(cloud.project().count("get"), 0);
}

#[tokio::test(start_paused = true)]
async fn an_instance_is_found_by_its_tags_after_a_lost_reply() {
    let (backend, cloud) = backend(|it| it.create_errors.push_back(CreateError::Uncertain(oops("reset"))));
    assert_eq!(launch(&backend, 1).await.unwrap().external_id, Some("i-0".into()));
    cloud.project().broken = vec!["create"];
    assert_eq!(launch(&backend, 2).await.unwrap_err().message, "creating the machine: create is broken");
    assert_eq!(cloud.project().ids(), ["i-0"]);
}

#[tokio::test(start_paused = true)]
async fn an_adopted_launch_carries_on_only_from_its_own_instance() {
    let mut stranger = spec(1);
    stranger.claim.stamp.site = "another".into();
    let (backend, cloud) = backend(|it| _ = it.add(Mark::new("sky", &stranger).tags()));
    let adopted = LaunchSpec { adopted: true, ..spec(1) };
    assert!(timeout(BOOT / 2, launch(&backend, 1)).await.is_err(), "the first launcher crashes");
    let successor = CloudBackend::new(cloud.clone());
    assert_eq!(
        successor.launch(&adopted, &Progress::default()).await.unwrap().external_id,
        Some("i-1".into())
    );
    assert_eq!(cloud.project().ids(), ["i-0", "i-1"]);
}

#[tokio::test(start_paused = true)]
async fn absence_from_listings_ends_neither_a_launch_nor_a_deletion() {
    let (backend, cloud) = backend(|it| it.lists_nothing = true);
    launch(&backend, 1).await.unwrap();
    backend.delete(&named(1, "i-0")).await.unwrap();
    assert_eq!(cloud.project().ids(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_launch_outlasts_failed_listings_and_says_why_it_waits() {
    let ((backend, cloud), progress, spec) =
        (backend(|it| it.broken = vec!["instances"]), Progress::default(), spec(1));
    let recovery = async {
        sleep(Duration::from_secs(600)).await;
        assert_eq!(*progress.reasons().borrow(), "instances is broken");
        cloud.project().broken.clear();
    };
    tokio::join!(backend.launch(&spec, &progress), recovery).0.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_failed_launch_gives_the_clouds_reason() {
    use ErrorKind::{NoRoom, TryAgain};
    for (fate, kind, message) in [
        (State::Failed(Some("no\ndisk".into())), TryAgain, "no disk"),
        (State::Failed(Some("sold out".into())), NoRoom, "sold out"),
        (State::Failed(None), TryAgain, "it has failed, and Fake gives no reason"),
        (State::Deleted, TryAgain, "it was deleted while it was starting"),
    ] {
        let (backend, _) = backend(|it| it.fate = vec![fate]);
        let error = launch(&backend, 1).await.unwrap_err();
        assert_eq!((error.kind, error.message), (kind, format!("machine i-0: {message}")));
        assert_eq!(backend.alert().now_or_never(), (kind == NoRoom).then_some(Alert::Changed));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_id_is_looked_up_again_before_the_next_attempt() {
    let (backend, cloud) = backend(|it| {
        it.create_errors = [
            CreateError::Stale(oops("no such image").with_kind(ErrorKind::TryAgain)),
            CreateError::Refused(oops("forbidden")),
        ]
        .into();
    });
    assert_eq!(launch(&backend, 1).await.unwrap_err().kind, ErrorKind::TryAgain);
    assert_eq!(launch(&backend, 1).await.unwrap_err().kind, ErrorKind::Never);
    assert_eq!(cloud.project().calls, ["create", "catalog", "create"]);
}

#[tokio::test(start_paused = true)]
async fn a_deletion_takes_a_twin_along_and_ends_only_once_both_are_gone() {
    let (backend, cloud) =
        backend(|it| [1, 1, 2].iter().for_each(|node| _ = it.add(Mark::new("sky", &spec(*node)).tags())));
    let began = Instant::now();
    assert_eq!(backend.delete_instances(&named(1, "i-0")).await, Ok(Some(vec!["i-0".into(), "i-1".into()])));
    assert!(began.elapsed() >= TEARDOWN);
    assert_eq!(cloud.project().ids(), ["i-2"]);
    assert_eq!(backend.delete_instances(&named(1, "i-0")).await, Ok(None));
}

#[tokio::test(start_paused = true)]
async fn a_deletion_waits_for_an_unsettled_instance_and_purges_a_soft_deleted_one() {
    let (backend, cloud) = backend(|it| {
        (it.is_unsettled_while_starting, it.soft_deletes) = (true, true);
        it.add(Mark::new("sky", &spec(1)).tags());
    });
    backend.delete(&named(1, "i-0")).await.unwrap();
    let project = cloud.project();
    assert_eq!((project.ids().len(), project.count("purge")), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_deletion_fails_while_the_cloud_cannot_confirm_it() {
    for call in ["get", "destroy", "instances"] {
        let (backend, _) = backend(|it| {
            it.add(Mark::new("sky", &spec(1)).tags());
            it.broken = vec![call];
        });
        assert_eq!(
            backend.delete(&named(1, "i-0")).await.map_err(|it| it.kind),
            Err(ErrorKind::Outage),
            "{call}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn leftovers_are_listed_and_deleted_and_their_failed_listing_is_reported() {
    let disk = Mark::new("sky", &spec(1)).listed("d", ExternalKind::Attachment("disks".into()));
    let (backend, cloud) = backend(|it| it.leftovers = vec![disk.clone()]);
    assert_eq!(backend.list().await.unwrap().objects, std::slice::from_ref(&disk));
    backend.delete(&disk.resource()).await.unwrap();
    assert_eq!(backend.list().await.unwrap().objects, []);
    cloud.project().broken = vec!["leftovers"];
    assert_eq!(backend.list().await.unwrap().failures.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_limits_are_less_what_others_use() {
    let mut stranger = spec(2);
    stranger.claim.stamp.site = "another".into();
    let volume = |size: i64, instances: &[&str]| Usage {
        cost: Resources::from_iter([("volume-gb", size)]),
        instances: instances.iter().map(|id| id.to_string()).collect(),
    };
    let (backend, _) = backend(|it| {
        it.add(Mark { stamp: None, ..Mark::new("sky", &spec(2)) }.tags());
        it.add(Mark::new("sea", &spec(2)).tags());
        it.add(Mark::new("sky", &stranger).tags());
        it.add(Default::default());
        it.quota = Quota {
            stated_use: None,
            limits: Resources::from_iter([
                ("instances", 10),
                ("cores", 20),
                ("ram", 250),
                ("volume-gb", 100),
            ]),
            other_usage: vec![volume(1, &["i-0"]), volume(2, &["i-1"]), volume(4, &[])],
        };
    });
    launch(&backend, 1).await.unwrap();
    let limits = backend.probe().await.unwrap().limits;
    assert_eq!(json!(limits), json!({"instances": 7, "cores": 14, "ram": 0, "volume-gb": 94}));
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_has_booted_is_kept_through_an_outage_of_what_it_still_needs() {
    let (backend, cloud) = backend(|it| it.broken = vec!["connect"]);
    let mend = async {
        sleep(10 * BOOT).await;
        cloud.project().broken.clear();
    };
    assert_eq!(tokio::join!(launch(&backend, 1), mend).0.unwrap().external_id, Some("i-0".into()));
    cloud.project().broken = vec!["connect"];
    assert_eq!(launch(&backend, 2).await.unwrap_err().kind, ErrorKind::Outage);
}

#[tokio::test(start_paused = true)]
async fn a_deletion_that_does_not_end_is_stuck_after_a_minute_and_is_listed_as_such() {
    let (backend, _) = backend(|it| it.never_deletes = true);
    launch(&backend, 1).await.unwrap();
    let began = Instant::now();
    let error = backend.delete(&named(1, "i-0")).await.unwrap_err();
    assert_eq!(
        (error.kind, &*error.message),
        (ErrorKind::Stuck, "Fake has not finished deleting machine i-0")
    );
    assert!((STUCK_AFTER..STUCK_AFTER + TEARDOWN).contains(&began.elapsed()));
    let listing = backend.list().await.unwrap();
    assert_eq!((listing.objects.len(), listing.stuck[0].stuck.clone()), (0, Some(error.message)));
}

#[tokio::test(start_paused = true)]
async fn a_spare_that_has_stopped_or_vanished_is_noticed_and_an_outage_condemns_none() {
    let (backend, cloud) =
        backend(|it| it.fate = vec![State::Running, State::Starting("is in state SHUTOFF".into())]);
    let check = async |id| {
        let node = ReadyNode { resource: named(1, id), label: "l".into(), info: NodeInfo::default() };
        backend.check(&node).await.err().map(|error| error.message)
    };
    launch(&backend, 1).await.unwrap();
    assert_eq!((check("i-0").await, cloud.project().count("get")), (None, 0));
    sleep(BOOT).await;
    backend.probe().await.unwrap();
    assert_eq!(check("i-0").await.unwrap(), "machine i-0 is in state SHUTOFF");
    assert_eq!(check("i-7").await.unwrap(), "machine i-7 has been deleted");
    cloud.project().broken = vec!["get"];
    assert_eq!(check("i-7").await, None);
}
